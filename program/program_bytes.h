// A program as the bytes of its binary file, for those who keep it elsewhere.
#pragma once

#include <string>
#include <string_view>

namespace refluent {
class Program;
}  // namespace refluent

namespace refluent::ir {

std::string to_bytes(const Program& program);
Program from_bytes(std::string_view bytes);

}  // namespace refluent::ir
