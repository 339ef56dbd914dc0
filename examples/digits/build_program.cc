// Builds a recurrent network that classifies 8 x 8 images of digits, and saves two programs in the current folder:
// train.pb takes one step of training, and predict.pb classifies and explains. demo.py runs them.
#include <iostream>

#include "refluent.h"

namespace {

constexpr int64_t kSide = 8;
constexpr int64_t kHidden = 96;
constexpr int64_t kClasses = 10;
constexpr int64_t kBatch = 64;

// Parameters belong to the program and go by name, so both programs find the same ones in a scope.
rf::Variable dense(const rf::Variable& x, const std::string& name, int64_t width) {
  const rf::Program program = x.program();
  return matmul(x, program.parameter(name + ".weight", {x.shape().back(), width})) +
         program.parameter(name + ".bias", {width});
}

// Reads images[batch, row, column] a row at a time. At each row it also looks over the whole image.
rf::Variable classify(const rf::Variable& images) {
  const rf::Program program = images.program();
  const auto rows = permute_dims(images, {1, 0, 2});
  // The loop captures this value, so the gradients of "project" and "position" have to flow out of the loop.
  const auto projected = tanh(dense(rows, "project", kHidden) + program.parameter("position", {kSide, 1, kHidden}));

  const rf::StaticRNN rnn(program, [&](rf::Step& step) {
    const auto state = step.memory(program.zeros({images.size(0), kHidden}));
    const auto scores = sum(projected * dense(state, "query", kHidden), {.axis = -1, .keepdims = true});
    const auto context = sum(rf::nn::softmax(scores / 8, 0) * projected, {.axis = 0});
    const auto next = tanh(dense(rf::concat({step.input(rows), context, state}, -1), "cell", kHidden));
    step.update(state, next);
    step.output(next);
  });
  return dense(mean(rnn.output(), {.axis = 0}), "classifier", kClasses);
}

rf::Program training_program() {
  const rf::Program program({.name = "train"});
  const auto images = program.data("images", {-1, kSide, kSide});
  const auto labels = program.data("labels", {-1}, rf::DType::kInt64);

  // The program is fed the whole training set, and each run draws a new batch and new noise from it.
  const auto picks = rf::random::integers(program, {kBatch}, {.high = images.size(0).in(program)});
  const auto batch = take(images, picks, 0) + rf::random::normal(program, {kBatch, kSide, kSide}, {.std = 0.15});
  const auto loss = rf::nn::cross_entropy(classify(batch), take(labels, picks, 0)).named("loss");
  rf::optim::Adam({.lr = program.data("lr", {}), .clip_norm = 1.0}).minimize(loss);
  program.set_outputs({loss});
  return program;
}

rf::Program prediction_program() {
  const rf::Program program({.name = "predict"});
  const auto images = program.data("images", {-1, kSide, kSide});
  const auto logits = classify(images);
  // Images do not affect each other, so one gradient gives every image the slopes of its own winning score.
  const auto saliency = rf::gradients({max(logits, {.axis = -1})}, {images})[0];
  program.set_outputs({argmax(logits, {.axis = -1}).named("prediction"), saliency.named("saliency")});
  // A test clone refuses to run without trained parameters.
  return program.clone({.for_test = true});
}

}  // namespace

int main() {
  try {
    training_program().save("train.pb");
    prediction_program().save("predict.pb");
  } catch (const rf::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
