// What keeps the ranks of a job in step, outside the program that they run.
#pragma once

#include <functional>
#include <string>

#include "base/error.h"
#include "training/description.h"

namespace refluent::training {

/// An error that every rank throws at the same point, so that the job can end in order and report it once.
class SharedError : public Error {
 public:
  using Error::Error;
};

/// True on rank 0, which alone reports and writes.
bool leads();

/// Ends whatever the other ranks are waiting for. Returns the message of the first rank that failed, which may be
/// another.
std::string share_failure(const std::string& message);

/// Runs `work` on every rank. If it fails on any, all throw the first one's error.
void on_every_rank(const std::function<void()>& work);

/// Refuses a job whose ranks describe their work differently, as they do if their machines hold different files.
void require_agreement(const Description& description);

/// This process's processors, divided among the ranks that were given the same ones.
int threads_for_rank();

}  // namespace refluent::training
