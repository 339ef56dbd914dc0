#include "inspect/profile.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "graph/messages.h"
#include "inspect/lookup.h"
#include "inspect/text.h"
#include "program/builder.h"

namespace refluent {
namespace {

using Clock = std::chrono::steady_clock;

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

std::string spell_time(double time) {
  if (time >= 1) return fmt::format("{:.2f} s", time);
  return time >= 1e-3 ? fmt::format("{:.2f} ms", time * 1e3) : fmt::format("{:.1f} us", time * 1e6);
}

std::string spell_bytes(size_t count) {
  const auto bytes = static_cast<double>(count);
  return bytes >= 1e6 ? fmt::format("{:.1f} MB", bytes / 1e6) : fmt::format("{:.1f} kB", bytes / 1e3);
}

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

double kernel_time(const Profile& profile) {
  double time = 0;
  for (const Profile::Kernel& kernel : profile.kernels) time += kernel.time;
  return time;
}

std::string table_by(const Profile& profile, std::string Profile::Kernel::* key, const std::string& heading) {
  constexpr size_t kShown = 15;
  struct Total {
    std::string label;
    int64_t calls = 0;
    double time = 0;
  };
  std::map<std::string, Total> by_label;
  for (const Profile::Kernel& kernel : profile.kernels) {
    Total& total = by_label.try_emplace(kernel.*key, kernel.*key).first->second;
    total.calls += kernel.calls;
    total.time += kernel.time;
  }
  std::vector<Total> totals;
  for (auto& entry : by_label) totals.push_back(std::move(entry.second));
  std::ranges::stable_sort(totals, std::greater<>(), &Total::time);
  if (totals.size() > kShown + 1) {
    Total rest{fmt::format("{} others", totals.size() - kShown)};
    for (; totals.size() > kShown; totals.pop_back()) {
      rest.calls += totals.back().calls;
      rest.time += totals.back().time;
    }
    totals.push_back(rest);
  }

  const auto steps = static_cast<double>(profile.steps);
  const double whole = kernel_time(profile);
  std::vector<inspect::Row> rows = {{"time", "share", "calls", heading}};
  for (const Total& total : totals) {
    rows.push_back({spell_time(total.time / steps), fmt::format("{:.1f}%", whole > 0 ? 100 * total.time / whole : 0),
                    fmt::format("{:.7g}", static_cast<double>(total.calls) / steps), total.label});
  }
  return inspect::tabulate(std::move(rows), ">>><");
}

// A fused kernel may compute dozens of ops, of a few kinds.
std::string distinct_ops(std::string_view list) {
  std::vector<std::string_view> seen;
  std::string text;
  for (size_t start = 0; start < list.size();) {
    const std::string_view op = list.substr(start, list.find(", ", start) - start);
    start += op.size() + 2;
    if (std::ranges::find(seen, op) != seen.end()) continue;
    text.append(seen.empty() ? "" : ", ").append(op);
    seen.push_back(op);
  }
  return text;
}

// A source such as "linear in layers.0.gate at model.py:9" names its submodule.
std::string_view module_of(std::string_view source, int depth) {
  constexpr std::string_view kBefore = " in ";
  const std::string_view call = source.substr(0, source.find(" at "));
  const size_t start = call.find(kBefore);
  if (start == std::string_view::npos) return {};
  const std::string_view path = call.substr(start + kBefore.size());
  size_t end = path.find('.');
  while (--depth > 0 && end != std::string_view::npos) end = path.find('.', end + 1);
  return path.substr(0, end);
}

}  // namespace

Profile profile(const Program& program, const Feed& feed, const std::vector<Fetch>& fetch,
                const ProfileOptions& options) {
  if (options.steps < 1) ir::fail("a profile needs at least one step, not {}", options.steps);
  // The first runs op by op, with no kernels to time, and so may the second.
  if (options.executor.device == "reference") ir::fail("the reference interpreter cannot be profiled. Use 'cpu'.");
  for (const Fetch& item : fetch) inspect::find_outer_value(*ir::Access::graph(program), item, "a profiled fetch");

  const Executor executor(options.executor);
  const Scope scope;
  for (const std::string& name : options.scope.names()) scope.set(name, options.scope.get(name));
  RunOptions run_options{.poll = options.poll};
  const auto timed_run = [&] {
    if (options.poll) options.poll();
    const Clock::time_point start = Clock::now();
    executor.run(program, feed, fetch, scope, run_options);
    return seconds(Clock::now() - start);
  };

  Profile result{.steps = options.steps, .first_run_time = timed_run()};
  std::vector<double> times;
  for (int64_t step = 0; step < options.steps; ++step) times.push_back(timed_run());
  std::ranges::sort(times);
  result.run_time = times[times.size() / 2];

  std::map<std::pair<std::string, std::string>, size_t> places;
  run_options.trace = [&, origin = Clock::now()](const KernelRun& run) {
    const std::string mark = run.fallback.empty() ? "" : fmt::format(" (slow: {})", run.fallback);
    const auto [place, is_new] = places.try_emplace({run.ops + mark, run.source}, result.kernels.size());
    if (is_new) result.kernels.push_back({distinct_ops(run.ops) + mark, run.source});
    ++result.kernels[place->second].calls;
    result.kernels[place->second].time += seconds(run.duration);
    result.peak_bytes = std::max(result.peak_bytes, run.plan_bytes);
    if (result.events.size() == Profile::kMaxEvents) return;
    result.events.push_back({place->second, seconds(run.start - origin), seconds(run.duration), run.plan_bytes});
  };
  for (int64_t step = 0; step < options.steps; ++step) timed_run();
  return result;
}

std::map<std::string, double> Profile::by_module(int depth) const {
  if (depth < 1) ir::fail("the depth of submodules must be at least 1, not {}", depth);
  std::map<std::string, double> times;
  for (const Kernel& kernel : kernels)
    times[std::string(module_of(kernel.source, depth))] += kernel.time / static_cast<double>(steps);
  return times;
}

void Profile::save_trace(const std::filesystem::path& path) const {
  std::vector<std::string> fields;
  for (const Kernel& kernel : kernels) {
    fields.push_back(
        fmt::format(R"("name":{},"args":{{"source":{}}})", json_string(kernel.ops), json_string(kernel.source)));
  }
  std::string text = R"({"displayTimeUnit":"ns","traceEvents":[)"
                     "\n"
                     R"({"ph":"M","pid":1,"tid":1,"name":"process_name","args":{"name":"refluent"}})";
  size_t bytes = 0;
  for (const Event& event : events) {
    const std::string place = fmt::format(R"("pid":1,"tid":1,"ts":{:.3f})", event.start * 1e6);
    if (std::exchange(bytes, event.bytes) != event.bytes) {
      text += fmt::format(",\n{{\"ph\":\"C\",{},\"name\":\"memory\",\"args\":{{\"bytes\":{}}}}}", place, bytes);
    }
    text += fmt::format(",\n{{\"ph\":\"X\",{},\"dur\":{:.3f},{}}}", place, event.duration * 1e6, fields[event.kernel]);
  }
  ir::write_file(path, {text, "\n]}\n"});
}

std::string to_string(const Profile& profile) {
  const double in_kernels = kernel_time(profile) / static_cast<double>(profile.steps);
  const std::string summary = inspect::tabulate(
      {{"a run", spell_time(profile.run_time), fmt::format("the median of {}", profile.steps)},
       {"its kernels", spell_time(in_kernels), "timed one by one, in further runs"},
       {"the first run", spell_time(profile.first_run_time), "which also compiles"},
       {"peak memory", spell_bytes(profile.peak_bytes), "arguments, intermediate values and results"}},
      "<><");
  return fmt::format("{}\n{}\n{}", summary, table_by(profile, &Profile::Kernel::ops, "ops"),
                     table_by(profile, &Profile::Kernel::source, "source"));
}

}  // namespace refluent
