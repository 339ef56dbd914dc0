#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <iostream>

#include "cli/commands.h"

namespace refluent::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

// CLI11 alone would read "010" as octal.
CLI::Validator positive_count() {
  const auto normalize = [](std::string& text) {
    int64_t count = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
    if (error != std::errc() || *end != '\0' || count < 1) return "'" + text + "' is not a positive whole number";
    text = std::to_string(count);
    return std::string();
  };
  return {normalize, ""};
}

// CLI11 takes an empty value for no value, so an unset shell variable would silently turn off saving.
void add_file_option(CLI::App& command, const std::string& name, std::optional<std::string>& path,
                     const std::string& help) {
  const auto complain = [](const std::string& text) { return text.empty() ? "the file's name is empty" : ""; };
  command.add_option(name, path, help)->type_name("FILE")->check(complain);
}

void add_program(CLI::App& command, std::string& path) {
  command.add_option("PROGRAM", path, "A program file (.pb or .pbtxt), an ONNX file, or a Paddle model or its folder")
      ->required()
      ->type_name("");
}

void add_feeds(CLI::App& command, std::vector<std::string>& feeds) {
  command
      .add_option("--feed", feeds,
                  "An input: x=x.npy, x=data.npz, lr=0.1 or x=[1,2]. A lone data.npz feeds every input that it "
                  "names. May be repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

void add_fetches(CLI::App& command, std::vector<std::string>& fetches) {
  command
      .add_option("--fetch", fetches,
                  "A value to compute, such as loss or w@GRAD. By default, the program's outputs. May be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
}

void add_state(CLI::App& command, std::optional<std::string>& path) {
  add_file_option(command, "--state", path, "Start from the parameters in this safetensors file");
}

void add_executor_options(CLI::App& command, ExecutorOptions& options) {
  command.add_option("--device", options.device, "cpu (the default), or reference for the plain interpreter")
      ->type_name("NAME");
  command.add_option("--threads", options.threads, "By default, one for each processor")
      ->type_name("N")
      ->transform(positive_count());
  command.add_flag("--check-numerics", options.check_numerics, "Stop at a NaN, and name the op that made it");
}

void add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App& command = *app.add_subcommand("run", "Run a program file, and print or write what it computes");
  add_program(command, arguments.program);
  add_feeds(command, arguments.feeds);
  add_fetches(command, arguments.fetches);
  add_state(command, arguments.state);
  add_file_option(command, "--save-state", arguments.save_state,
                  "Afterwards, write the state to this safetensors file");
  command.add_option("--steps", arguments.steps, "Run this many times on the same feeds, and report the last")
      ->type_name("N")
      ->transform(positive_count());
  add_file_option(command, "--out", arguments.out, "Write the fetches to a .npz, .npy or .safetensors file instead");
  add_executor_options(command, arguments.executor);
  command.footer("Example: refluent run train.pb --feed x=x.npy --feed lr=0.1 --steps 100 --fetch loss");
  command.callback([&arguments] { run(arguments); });
}

void add_show(CLI::App& app, ShowArguments& arguments) {
  CLI::App& command = *app.add_subcommand("show", "Print a program file for people to read, or draw it");
  add_program(command, arguments.program);
  add_file_option(command, "--out", arguments.out, "Draw it in a .svg, .png, .pdf or .dot file instead");
  command.add_option("--of", arguments.of, "Draw in red the paths that are cut on their way to this value")
      ->type_name("LOSS")
      ->needs("--out");
  command.footer("Example: refluent show train.pb --out train.svg");
  command.callback([&arguments] { show(arguments); });
}

void add_explain(CLI::App& app, ExplainArguments& arguments) {
  CLI::App& command = *app.add_subcommand("explain", "Say which parameters a loss reaches, and what stops the others");
  add_program(command, arguments.program);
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
  add_program(command, arguments.program);
  add_feeds(command, arguments.feeds);
  add_fetches(command, arguments.fetches);
  add_state(command, arguments.state);
  command.add_option("--steps", arguments.steps, "Measure this many runs. By default, 10")
      ->type_name("N")
      ->transform(positive_count());
  add_file_option(command, "--out,--trace", arguments.out, "Also write a JSON trace, which Perfetto opens");
  add_executor_options(command, arguments.executor);
  command.footer("Example: refluent profile train.pb --feed x=x.npy --out trace.json");
  command.callback([&arguments] { profile(arguments); });
}

void add_convert(CLI::App& app, ConvertArguments& arguments) {
  CLI::App& command = *app.add_subcommand("convert", "Write an ONNX or Paddle model as a program file and a state");
  add_program(command, arguments.program);
  command.add_option("--out", arguments.out, "Write the program to this .pb or .pbtxt file")
      ->type_name("FILE")
      ->required();
  add_file_option(command, "--save-state", arguments.save_state, "Write the weights to this safetensors file");
  command.footer("Example: refluent convert model.onnx --out model.pb --save-state model.safetensors");
  command.callback([&arguments] { convert(arguments); });
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Runs, trains and inspects Refluent's program files.", "refluent");
  app.set_version_flag("--version", "refluent 0.1.0");
  app.require_subcommand(0, 1);
  RunArguments run_arguments;
  add_run(app, run_arguments);
  ShowArguments show_arguments;
  add_show(app, show_arguments);
  ExplainArguments explain_arguments;
  add_explain(app, explain_arguments);
  ProfileArguments profile_arguments;
  add_profile(app, profile_arguments);
  ConvertArguments convert_arguments;
  add_convert(app, convert_arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (!app.get_subcommands().empty()) return 0;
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
