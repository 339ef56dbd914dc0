// A Wasserstein GAN on handwritten digits. One run of one program takes five critic steps with a gradient penalty, in
// a loop, and then one generator step against the critic that they left.
#include <array>
#include <filesystem>
#include <iostream>
#include <string>

#include "interop/arrays/npy.h"
#include "refluent.h"

namespace {

constexpr int64_t kBatch = 64;
constexpr int kSteps = 1000;

/// Dense layers, with a leaky ReLU between each and the next.
struct Network {
  Network(const rf::Program& program, const std::string& name, const rf::Shape& widths) {
    for (size_t i = 1; i < widths.size(); ++i) {
      parameters.push_back(program.parameter(name + "_weight" + std::to_string(i), {widths[i], widths[i - 1]}));
      parameters.push_back(program.parameter(name + "_bias" + std::to_string(i), {widths[i]}));
    }
  }

  rf::Variable operator()(rf::Variable x) const {
    for (size_t i = 0; i < parameters.size(); i += 2) {
      x = rf::nn::linear(i == 0 ? x : rf::nn::leaky_relu(x, 0.2), parameters[i], parameters[i + 1]);
    }
    return x;
  }

  rf::Variables parameters;
};

void draw(const rf::Array& strip) {
  constexpr std::array kShades = {"  ", "░░", "▒▒", "▓▓", "██"};
  for (int64_t i = 0; const float pixel : strip.values<float>()) {
    std::cout << kShades.at(static_cast<size_t>(pixel * 4.99F));
    if (++i % 8 == 0) std::cout << (i % strip.shape()[1] == 0 ? "\n" : "  ");
  }
}

void train(const std::filesystem::path& folder) {
  const rf::Program program;
  const auto digits = reshape(program.data("digits", {-1, 8, 8}), {-1, 64});
  const Network generator(program, "generator", {16, 128, 128, 64});
  const Network critic(program, "critic", {64, 128, 128, 1});
  const auto generate = [&](int64_t count) { return sigmoid(generator(rf::random::normal(program, {count, 16}))); };
  const rf::optim::AdamOptions adam = {.lr = 1e-3, .betas = {0.5, 0.9}};

  const auto critic_step = [&](const rf::Variables& /*carries*/, const rf::Variables& rows) -> rf::LoopValues {
    const auto real = take(digits, rows[0], 0);
    const auto fake = generate(kBatch);
    const auto mixed = real + rf::random::uniform(program, {kBatch, 1}) * (fake - real);
    const auto slope = rf::gradients({critic(mixed)}, {mixed})[0];
    const auto penalty = mean(square(rf::linalg::vector_norm(slope, {.axis = 1}) - 1));
    const auto distance = mean(critic(real)) - mean(critic(fake));
    rf::optim::Adam(adam).minimize(10 * penalty - distance, {.parameters = critic.parameters});
    return {{}, {distance}};
  };
  const auto rows = rf::random::integers(program, {5, kBatch}, {.high = digits.size(0).scalar()});
  const auto distance = mean(rf::scan(program, critic_step, {}, {rows}).outputs[0]);
  rf::optim::Adam(adam).minimize(-mean(critic(generate(kBatch))), {.parameters = generator.parameters});

  // A score that owes nothing to the critic: how far a real digit is, on average, from the nearest generated one.
  const auto gaps = rf::linalg::vector_norm(expand_dims(slice(digits, 0, {0, 256}), 1) - generate(256), {.axis = 2});
  const auto gap = mean(min(gaps, {.axis = 1}));
  const auto strip = reshape(permute_dims(reshape(generate(4), {4, 8, 8}), {1, 0, 2}), {8, 32});

  const rf::Executor executor;
  const rf::Scope scope;
  const rf::Feed feed = {{"digits", rf::formats::read_npy(folder / "digits.npy")}};
  for (int step = 0; step < kSteps; ++step) {
    executor.run(program, feed, {}, scope);
    if (step % 200 != 0) continue;
    const auto fetched = executor.run(program, feed, {distance, gap}, scope, {.commit = false});
    std::cout << "step " << step << ": critic's distance " << fetched[0].item<float>() << ", gap "
              << fetched[1].item<float>() << '\n';
  }
  const auto fetched = executor.run(program.clone({.for_test = true}), feed, {gap, strip}, scope);
  std::cout << "final gap: " << fetched[0].item<float>() << '\n';
  draw(fetched[1]);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw rf::Error("Give the folder that examples/sample_data.py wrote.");
  train(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
