// WDSR, which doubles a photograph's resolution: wide residual blocks, clip_by_norm after every convolution, and
// pixel_shuffle. If any op on the way had no gradient, `minimize` would say so rather than skip the weights behind it.
#include <filesystem>
#include <iostream>
#include <string>

#include "interop/arrays/npy.h"
#include "refluent.h"

namespace {

namespace nn = rf::nn;

constexpr int64_t kFeatures = 16;
constexpr int64_t kBatch = 8;
constexpr int kBlocks = 2;
constexpr int kSteps = 500;

rf::Variable conv(const rf::Variable& x, const std::string& name, int64_t channels, int64_t kernel = 3) {
  const rf::Program program = x.program();
  const auto weight =
      program.parameter(name, {channels, x.shape()[1], kernel, kernel}, {.init = rf::init::xavier_uniform(0.3)});
  const auto bias = program.parameter(name + "_bias", {channels});
  return nn::clip_by_norm(nn::conv2d(x, weight, bias, {.padding = "same"}), 1000);
}

rf::Variable bilinear(const rf::Variable& low) {
  return nn::interpolate(low, {.scale_factor = 2, .mode = nn::Interpolation::kLinear});
}

/// Predicts the detail that bilinear interpolation misses.
rf::Variable wdsr(const rf::Variable& low) {
  const auto centred = low - 0.5;
  auto x = conv(centred, "head", kFeatures);
  for (int block = 0; block < kBlocks; ++block) {
    const auto wide = nn::relu(conv(x, "widen" + std::to_string(block), 4 * kFeatures));
    x += conv(wide, "narrow" + std::to_string(block), kFeatures);
  }
  return bilinear(low) + nn::pixel_shuffle(conv(x, "tail", 12) + conv(centred, "skip", 12, 5), 2);
}

/// The peak signal-to-noise ratio, in decibels.
rf::Variable psnr(const rf::Variable& image, const rf::Variable& truth) {
  return -10 * log10(nn::mse_loss(image, truth));
}

void train(const std::filesystem::path& folder) {
  const rf::Program program;
  const auto patches = program.data("patches", {-1, 3, 32, 32});
  const auto batch = take(patches, rf::random::integers(program, {kBatch}, {.high = patches.size(0).scalar()}), 0);
  const auto loss = nn::l1_loss(wdsr(nn::avg_pool2d(batch, 2)), batch);
  rf::optim::Adam({.lr = 2e-3}).minimize(loss);

  // The same weights on all the patches. A run that does not fetch these does not compute them.
  const auto low = nn::avg_pool2d(patches, 2);
  const std::vector<rf::Fetch> scores = {psnr(wdsr(low), patches), psnr(bilinear(low), patches)};

  const rf::Executor executor;
  const rf::Scope scope;
  const rf::Feed feed = {{"patches", rf::formats::read_npy(folder / "patches.npy")}};
  for (int step = 0; step < kSteps; ++step) {
    const auto fetched = executor.run(program, feed, {loss}, scope);
    if (step % 100 == 0) std::cout << "step " << step << ": loss " << fetched[0].item<float>() << '\n';
  }
  const rf::Feed held_out = {{"patches", rf::formats::read_npy(folder / "held_out_patches.npy")}};
  const auto fetched = executor.run(program.clone({.for_test = true}), held_out, scores, scope);
  std::cout << "held-out PSNR: " << fetched[0].item<float>() << " dB\n";
  std::cout << "bilinear PSNR: " << fetched[1].item<float>() << " dB\n";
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
