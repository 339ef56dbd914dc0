#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <csignal>
#include <iostream>

#include "cli/commands.h"

namespace refluent::cli {
namespace {

// CLI11 alone would read "010" as octal.
CLI::Validator whole_number(int64_t least) {
  const auto normalize = [least](std::string& text) {
    int64_t count = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
    if (error != std::errc() || *end != '\0' || count < least) {
      return "'" + text + "' is not a whole number of at least " + std::to_string(least);
    }
    text = std::to_string(count);
    return std::string();
  };
  return {normalize, ""};
}

template <typename Count>
CLI::Option* add_count(CLI::App& command, const std::string& name, Count& count, const std::string& help,
                       int64_t least = 1) {
  return command.add_option(name, count, help)->type_name("N")->transform(whole_number(least));
}

// CLI11 alone would take an empty value for none, and would accept "nan".
template <typename Number>
void add_number(CLI::App& command, const std::string& name, Number& number, const std::string& help) {
  const auto complain = [](const std::string& text) {
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const bool is_usable = error == std::errc() && *end == '\0' && std::isfinite(value) && value >= 0;
    return is_usable ? "" : "'" + text + "' is not a number of at least 0, such as 0.01 or 1e-3";
  };
  command.add_option(name, number, help)->type_name("R")->check(complain);
}

// An option that takes one value each time it is given.
CLI::Option* add_list(CLI::App& command, const std::string& name, const std::string& type,
                      std::vector<std::string>& values, const std::string& help) {
  return command.add_option(name, values, help + ". May be repeated")->type_name(type)->allow_extra_args(false);
}

// CLI11 takes an empty value for no value, so an unset shell variable would silently turn off saving.
void add_file_option(CLI::App& command, const std::string& name, std::optional<std::string>& path,
                     const std::string& help) {
  const auto complain = [](const std::string& text) { return text.empty() ? "the file's name is empty" : ""; };
  command.add_option(name, path, help)->type_name("FILE")->check(complain);
}

void add_program(CLI::App& command, ProgramArguments& arguments) {
  command
      .add_option("PROGRAM", arguments.program,
                  "A program file (.pb or .pbtxt), an ONNX file, or a Paddle model or its folder")
      ->required()
      ->type_name("");
  add_list(command, "--shape", "NAME=SIZES", arguments.shapes,
           "The shape of a model's input, such as x=-1,3,224,224, where -1 is a size that only a run decides");
}

void add_feeds(CLI::App& command, std::vector<std::string>& feeds) {
  add_list(command, "--feed", "NAME=VALUE", feeds,
           "An input: x=x.npy, x=data.npz, lr=0.1 or x=[1,2]. A lone data.npz feeds every input that it names");
}

void add_fetches(CLI::App& command, std::vector<std::string>& fetches) {
  add_list(command, "--fetch", "NAME", fetches,
           "A value to compute, such as loss or w@GRAD. By default, the program's outputs");
}

void add_state(CLI::App& command, std::optional<std::string>& path) {
  add_file_option(command, "--state", path,
                  "Start from the parameters in this safetensors file, index of shards or .npz file");
}

void add_device(CLI::App& command, std::string& device) {
  command.add_option("--device", device, "cpu (the default), cuda, or reference for the plain interpreter")
      ->type_name("NAME");
}

void add_executor_options(CLI::App& command, ExecutorOptions& options) {
  add_device(command, options.device);
  add_count(command, "--threads", options.threads, "By default, one for each processor");
  command.add_flag("--check-numerics", options.check_numerics, "Stop at a NaN, and name the op that made it");
  command.add_flag("--allow-tf32", options.allow_tf32, "Let a GPU round the factors of float32 products to 10 bits");
}

void add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App& command = *app.add_subcommand("run", "Run a program file, and print or write what it computes");
  add_program(command, arguments);
  add_feeds(command, arguments.feeds);
  add_fetches(command, arguments.fetches);
  add_state(command, arguments.state);
  add_file_option(command, "--save-state", arguments.save_state,
                  "Afterwards, write the state to this safetensors file");
  add_count(command, "--steps", arguments.steps, "Run this many times on the same feeds, and report the last");
  command.add_option("--seed", arguments.seed, "Use this seed in place of the program's");
  add_file_option(command, "--out", arguments.out, "Write the fetches to a .npz, .npy or .safetensors file instead");
  add_executor_options(command, arguments.executor);
  command.footer("Example: refluent run train.pb --feed x=x.npy --feed lr=0.1 --steps 100 --fetch loss");
  command.callback([&arguments] { run(arguments); });
}

void add_objective_options(CLI::App& command, training::ObjectiveOptions& options) {
  command
      .add_option("--loss", options.loss,
                  "What to minimise, in a program that has no optimizer: a value's name, cross_entropy:OUTPUT:LABELS "
                  "or mse:OUTPUT:TARGETS")
      ->type_name("LOSS");
  command
      .add_option("--class-axis", options.class_axis,
                  "For cross_entropy, if the shapes do not show where the classes lie")
      ->type_name("N");
  command.add_option("--optimizer", options.optimizer, "sgd, adam (the default) or adamw")
      ->type_name("NAME")
      ->check(CLI::IsMember({"sgd", "adam", "adamw"}).description(""));
  add_number(command, "--lr", options.lr, "The learning rate. By default, 0.001");
  add_number(command, "--momentum", options.momentum, "For sgd. By default, 0");
  add_number(command, "--weight-decay", options.weight_decay, "By default 0, or 0.01 for adamw");
  add_number(command, "--clip-norm", options.clip_norm, "Scale the gradients down together, if need be, to this norm");
  command.add_option("--autocast", options.autocast, "Round the operands of products and convolutions to bfloat16")
      ->type_name("bfloat16");
  command.add_flag("--lazy", options.lazy,
                   "For adam and adamw: leave alone the rows of an embedding that a batch does not use");
  add_list(command, "--only", "GLOB", options.only, "Train only the parameters that match, such as 'head.*'");
  add_list(command, "--fetch", "NAME", options.fetches, "A number to report beside the loss");
  command
      .add_option("--reduction", options.reduction,
                  "How the loss combines the batch's rows, if ranks or parts share it and the program does not show it")
      ->type_name("mean|sum")
      ->check(CLI::IsMember({"mean", "sum"}).description(""));
}

void add_loop_options(CLI::App& command, training::LoopOptions& options) {
  add_count(command, "--batch-size", options.schedule.batch_size, "Rows in a step, over all ranks. By default, 32");
  add_count(command, "--epochs", options.schedule.epochs, "Passes over the data, in all. By default, 1");
  add_count(command, "--max-steps", options.schedule.max_steps,
            "End after this many steps in all. Without --epochs, it takes as many of those as it needs");
  add_count(command, "--accumulate", options.schedule.accumulate,
            "Run each batch in N parts, one after another, to need less memory");
  command.add_flag("--drop-last", options.schedule.drops_last, "Leave out an epoch's last batch if it is short");
  add_count(command, "--warmup", options.schedule.warmup, "Raise the learning rate from 0 over N steps", 0);
  command
      .add_option("--schedule", options.schedule.decay,
                  "How the learning rate then falls to 0: constant (the default: it does not), linear or cosine")
      ->type_name("NAME")
      ->check(CLI::IsMember({"constant", "linear", "cosine"}).description(""));
  add_count(command, "--seed", options.schedule.seed, "Decides the order of the rows. By default, 0", 0);
  command.add_flag_callback(
      "--no-shuffle", [&options] { options.schedule.shuffles = false; }, "Keep the rows in their order");
  add_file_option(command, "--checkpoint", options.checkpoint,
                  "Write the state to this safetensors file after each epoch, and when the job is stopped");
  add_count(command, "--checkpoint-every", options.checkpoint_every, "Also write it every N steps")
      ->needs("--checkpoint");
  command.add_flag("--resume", options.resume, "Go on from the checkpoint, if there is one")->needs("--checkpoint");
  add_file_option(command, "--log", options.log, "Write a JSON line for each step, epoch and evaluation");
  add_file_option(command, "--keep-best", options.best,
                  "Also keep the checkpoint that did best in --eval, in this file");
  command.get_option("--keep-best")->needs("--eval");
  command
      .add_option("--best-by", options.best_by,
                  "The reported number that decides: the loss (the default), accuracy, min:NAME or max:NAME")
      ->type_name("NAME")
      ->needs("--keep-best");
  add_file_option(command, "--save-weights", options.weights,
                  "At the end, write the parameters alone to this safetensors file: the best, with --keep-best");
}

void add_train(CLI::App& app, TrainArguments& arguments, int& status) {
  CLI::App& command = *app.add_subcommand("train", "Train a program on batches of a data file, on one rank or many");
  add_program(command, arguments);
  add_list(command, "--data", "FILE", arguments.data,
           "Arrays to split along axis 0: train.npz for every input that it names, or x=x.npy")
      ->required();
  add_list(command, "--eval", "FILE", arguments.evaluation,
           "Like --data, for the test clone to run on after each epoch");
  add_list(command, "--pad", "NAME=VALUE", arguments.padding,
           "An array that holds rows of unequal length end to end, and what to pad each batch of them with");
  add_feeds(command, arguments.feeds);
  add_state(command, arguments.state);
  add_loop_options(command, arguments.loop);
  add_objective_options(command, arguments.objective);
  add_executor_options(command, arguments.executor);
  command.footer(
      "Under mpirun or srun, the ranks share each batch.\n"
      "Example: refluent train train.pb --data train.npz --epochs 5 --checkpoint state.safetensors");
  command.callback([&arguments, &status] { status = train(arguments); });
}

void add_derivative(CLI::App& command, std::string& of, std::vector<std::string>& wrt) {
  command.add_option("--of", of, "The value to differentiate")->required()->type_name("TARGET");
  add_list(command, "--wrt", "NAME", wrt, "An input, a parameter or another value to differentiate by")->required();
}

void add_written_program(CLI::App& command, ConvertArguments& arguments) {
  command.add_option("--out", arguments.out, "Write the program to this .pb or .pbtxt file, or its outputs to a .onnx")
      ->type_name("FILE")
      ->required();
  add_state(command, arguments.state);
  add_file_option(command, "--save-state", arguments.save_state, "Write a model's weights to this safetensors file");
  command.add_flag("--float32", arguments.float32, "In an ONNX model, use float32 in place of float64");
  command.add_flag("--external-data", arguments.external_data,
                   "Put an ONNX model's weights in FILE.data, as they are anyway beyond 1 GiB");
}

void add_grad(CLI::App& app, GradArguments& arguments) {
  CLI::App& command = *app.add_subcommand("grad", "Append a backward pass to a program file");
  add_program(command, arguments);
  add_derivative(command, arguments.of, arguments.wrt);
  add_list(command, "--name", "NEW", arguments.names, "The gradient's name, one for each --wrt. By default, NAME@GRAD");
  add_written_program(command, arguments);
  command.footer("Example: refluent grad model.pb --of y --wrt x --name slope --out slope.pb");
  command.callback([&arguments] { grad(arguments); });
}

void add_check(CLI::App& app, CheckArguments& arguments) {
  CLI::App& command = *app.add_subcommand("check", "Compare derivatives with finite differences, and name a faulty op");
  add_program(command, arguments);
  add_derivative(command, arguments.of, arguments.wrt);
  add_count(command, "--order", arguments.order, "The highest derivative to check. By default, 3");
  add_feeds(command, arguments.feeds);
  add_state(command, arguments.state);
  add_number(command, "--tolerance", arguments.tolerance, "The relative difference that passes. By default, 1e-6");
  add_count(command, "--seed", arguments.seed, "Decides the directions, and the float inputs that are not fed", 0);
  add_device(command, arguments.device);
  command.footer("Example: refluent check model.pb --of y --wrt x --order 2 --feed x=x.npy");
  command.callback([&arguments] { check(arguments); });
}

void add_show(CLI::App& app, ShowArguments& arguments) {
  CLI::App& command = *app.add_subcommand("show", "Print a program file for people to read, or draw it");
  add_program(command, arguments);
  add_file_option(command, "--out", arguments.out, "Draw it in a .svg, .png, .pdf or .dot file instead");
  command.add_option("--of", arguments.of, "Draw in red the paths that are cut on their way to this value")
      ->type_name("LOSS")
      ->needs("--out");
  command.footer("Example: refluent show train.pb --out train.svg");
  command.callback([&arguments] { show(arguments); });
}

void add_explain(CLI::App& app, ExplainArguments& arguments) {
  CLI::App& command = *app.add_subcommand("explain", "Say which parameters a loss reaches, and what stops the others");
  add_program(command, arguments);
  command.add_option("--of", arguments.of, "The name of the loss")->required()->type_name("LOSS");
  add_feeds(command, arguments.feeds);
  add_state(command, arguments.state);
  add_executor_options(command, arguments.executor);
  command.footer(
      "With --feed or --state it also measures each gradient, and says where one became zero.\n"
      "Example: refluent explain train.pb --of loss --feed x=x.npy");
  command.callback([&arguments] { explain(arguments); });
}

void add_profile(CLI::App& app, ProfileArguments& arguments) {
  CLI::App& command = *app.add_subcommand("profile", "Print a run's time by op and by source line, and its memory");
  add_program(command, arguments);
  add_feeds(command, arguments.feeds);
  add_fetches(command, arguments.fetches);
  add_state(command, arguments.state);
  add_count(command, "--steps", arguments.steps, "Measure this many runs. By default, 10");
  add_file_option(command, "--out,--trace", arguments.out, "Also write a JSON trace, which Perfetto opens");
  add_executor_options(command, arguments.executor);
  command.footer("Example: refluent profile train.pb --feed x=x.npy --out trace.json");
  command.callback([&arguments] { profile(arguments); });
}

void add_convert(CLI::App& app, ConvertArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("convert", "Turn a model into a program file and a state, or those into ONNX");
  add_program(command, arguments);
  add_written_program(command, arguments);
  command.footer(
      "Example: refluent convert model.onnx --out model.pb --save-state model.safetensors\n"
      "Example: refluent convert model.pb --state model.safetensors --out model.onnx");
  command.callback([&arguments] { convert(arguments); });
}

void add_config(CLI::App& app, ConfigArguments& arguments) {
  CLI::App& command = *app.add_subcommand("config", "Print what a C, C++ or Fortran build needs to link Refluent");
  command.add_flag("--cflags", arguments.cflags, "The compiler's flags");
  command.add_flag("--libs", arguments.libs, "The linker's flags");
  command.add_flag("--include-dir", arguments.include_dir, "The folder of the headers and the Fortran module");
  command.add_flag("--cmake-dir", arguments.cmake_dir, "The folder to give CMake as Refluent_DIR");
  command.add_flag("--pkg-config-dir", arguments.pkg_config_dir, "The folder to add to PKG_CONFIG_PATH");
  command.require_option(1, 0);
  command.footer("Example: refluent config --cflags --libs");
  command.callback([&arguments] { config(arguments); });
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Runs, trains and inspects Refluent's program files.", "refluent");
  app.set_version_flag("--version", "refluent 0.1.0");
  app.require_subcommand(0, 1);
  // An example that is wrapped cannot be pasted.
  app.get_formatter()->enable_footer_formatting(false);
  RunArguments run_arguments;
  add_run(app, run_arguments);
  int status = 0;
  TrainArguments train_arguments;
  add_train(app, train_arguments, status);
  GradArguments grad_arguments;
  add_grad(app, grad_arguments);
  CheckArguments check_arguments;
  add_check(app, check_arguments);
  ShowArguments show_arguments;
  add_show(app, show_arguments);
  ExplainArguments explain_arguments;
  add_explain(app, explain_arguments);
  ProfileArguments profile_arguments;
  add_profile(app, profile_arguments);
  ConvertArguments convert_arguments;
  add_convert(app, convert_arguments);
  ConfigArguments config_arguments;
  add_config(app, config_arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (!app.get_subcommands().empty()) return status;
  std::cerr << app.help();
  return kWrongUsage;
}

}  // namespace
}  // namespace refluent::cli

int main(int argc, char** argv) {
  // A write past the limit on file sizes should fail with a message and tidy up, not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return refluent::cli::parse_and_run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "error: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
  }
  return refluent::cli::kFailed;
}
