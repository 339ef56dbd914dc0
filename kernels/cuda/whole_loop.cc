// A small loop as one block of threads, which does the work of each of its kernels in turn, with a barrier after each.
//
// Every thread keeps each loop's count and length, and every address follows from those. So the kernel can stop before
// any step of any loop: it leaves them in a frame with its shared memory, and the next launch takes them up.
//
// Where the members of a batch never meet, there are many such blocks, each with some of them. All stop at the same
// step, and with the same shared memory, so the last to get there speaks for all.
#include <set>

#include "kernels/cuda/launches.h"
#include "kernels/cuda/members.h"

namespace refluent::kernels::cuda {
namespace {

using Place = LoopNest::Place;
using Statement = LoopNest::Statement;
using Statements = std::vector<Statement>;

// Estimates, in cycles: of a barrier and the loads after it, of a kernel in a graph, and of reading a flag back.
constexpr double kCyclesOfBarrier = 100;
constexpr double kCyclesOfLaunch = 3000;
constexpr double kCyclesOfWait = 15'000;
// Some tens of milliseconds, after which the kernel stops so that it can be interrupted.
constexpr int64_t kCyclesBetweenPolls = int64_t{1} << 26U;
// What a loop is taken to have, if only a run tells.
constexpr double kUsualSteps = 16;
// Of a large GPU.
constexpr int64_t kProcessors = 128;
// More would be slow to compile.
constexpr size_t kMostWorks = 1000;
constexpr size_t kMostLoops = 64;

// The frame's first words. Each loop's count and length follow, and then the shared memory.
enum FrameWord : uint8_t { kCause, kLoop, kExpected, kFirstCount };
constexpr int64_t kFirstShared = kFirstCount + (2 * kMostLoops);

// The kernel's first numbers. The steps of each stack follow.
enum Number : uint8_t { kResumed, kBudget, kFirstStack };
constexpr int64_t kNoLoop = -1;

/// The work of a nest's kernels, and what it is estimated to cost.
class Survey {
 public:
  struct Cycles {
    double in_block = 0, as_launches = 0;
  };

  Survey(const LoopNest& nest, std::optional<Members> shared_out)
      : members(shared_out), own_cycles(nest.loops.size()), nest_(nest) {
    is_possible = nest.loops.size() <= kMostLoops;
    // A scan that takes no step is judged as any other.
    step = of(nest.outermost.body, 0);
    if (nest.loops[0].flag) step.as_launches += kCyclesOfWait;
  }

  int64_t blocks() const { return members ? members->blocks() : 1; }
  /// How many blocks a processor has to go through.
  int64_t turns() const { return ceil_divide(blocks(), kProcessors); }
  /// Separate kernels would spread the same work over all processors.
  bool is_quicker() const {
    const double spread = members ? step.in_block * static_cast<double>(blocks()) / kProcessors : 0;
    return turns() > 1 || step.in_block <= step.as_launches + spread;
  }

  std::optional<Members> members;
  bool is_possible = true;
  bool has_branches = false;
  Cycles step;                     // Of the outermost loop.
  std::vector<double> own_cycles;  // Of a step of each loop, without the loops in it.
  WorksOfCalls works;
  std::set<std::pair<Place::Root, size_t>> read;  // The arrays outside that some kernel reads.
  std::shared_ptr<GpuStream> stream;

 private:
  Cycles of(const Statements& statements, size_t loop) {
    Cycles total;
    for (size_t i = 0; i < statements.size() && is_possible; ++i) {
      const Statement& statement = statements[i];
      const Cycles cycles = statement.kernel != nullptr ? of_call(statement, loop)
                            : statement.loop            ? of_loop(statement)
                                                        : of_branches(statement, loop);
      total = {total.in_block + cycles.in_block, total.as_launches + cycles.as_launches};
    }
    return total;
  }

  Cycles of_call(const Statement& call, size_t loop) {
    const auto& kernel = static_cast<const LaunchSequence&>(*call.kernel);
    stream = kernel.stream;
    for (const Place& input : std::span(call.places).first(kernel.inputs)) {
      if (input.root != Place::Root::kLocal) read.emplace(input.root, input.number);
    }
    std::optional<std::vector<Work>> own = Launches::in_loop(kernel, members);
    is_possible = own && (work_count_ += own->size()) <= kMostWorks;
    if (!is_possible) return {};
    Cycles cycles;
    for (const Work& work : works[&call] = std::move(*own)) {
      cycles.in_block +=
          kCyclesOfBarrier + (static_cast<double>(work.blocks) * static_cast<double>(work.cycles_of_block));
      cycles.as_launches += kCyclesOfLaunch;
    }
    own_cycles[loop] += cycles.in_block;
    return cycles;
  }

  Cycles of_loop(const Statement& statement) {
    const LoopNest::Loop& loop = nest_.loops[*statement.loop];
    const Cycles each = of(statement.body, *statement.loop);
    const double steps = loop.flag || loop.length_at ? kUsualSteps : static_cast<double>(loop.length);
    return {(each.in_block + kCyclesOfBarrier) * steps, (each.as_launches + (loop.flag ? kCyclesOfWait : 0)) * steps};
  }

  Cycles of_branches(const Statement& choice, size_t loop) {
    has_branches = true;
    const Cycles one = of(choice.body, loop);
    const Cycles other = of(choice.otherwise, loop);
    return {kCyclesOfBarrier + std::max(one.in_block, other.in_block),
            kCyclesOfWait + std::max(one.as_launches, other.as_launches)};
  }

  const LoopNest& nest_;
  size_t work_count_ = 0;
};

/// In the source, `resumed` is the loop at which the last launch stopped, until this one has got there.
class Writer {
 public:
  Writer(const LoopNest& nest, const Survey& survey, std::byte* frame) : nest_(nest), survey_(survey) {
    for (size_t slot = 0; slot < nest.pointers + nest.stacks; ++slot) source_.pointers.push_back({slot});
    source_.numbers.resize(kFirstStack + nest.stacks);
    const int64_t words = ceil_divide(std::max<int64_t>(nest.local_bytes, 1), 8);

    std::string counts;
    std::string restore;
    std::string save;
    for (size_t loop = 0; loop < nest.loops.size(); ++loop) {
      const size_t word = kFirstCount + (2 * loop);
      counts += fmt::format("  int64_t count{0} = 0, length{0} = 0;\n", loop);
      restore += fmt::format("  count{0} = frame[{1}], length{0} = frame[{2}];\n", loop, word, word + 1);
      save += fmt::format("  frame[{1}] = count{0}, frame[{2}] = length{0};\n", loop, word, word + 1);
    }
    std::string members;
    std::string others;
    if (survey.members) {
      members = fmt::format(
          "  const int64_t first_member = int64_t{{blockIdx.x}} * {0}, members = lesser({0}, {1} - first_member);\n",
          survey.members->in_block, argument(survey.members->count));
      others = fmt::format("  if (!is_last_block(reinterpret_cast<int32_t*>({}), {})) return;\n",
                           fixed(survey.stream->composer().tickets()), argument(survey.blocks()));
    }
    const std::string text = fmt::format(
        "  __shared__ int64_t shared[{words}];\n"
        "  char* const local = reinterpret_cast<char*>(shared);\n"
        "  int64_t* const frame = reinterpret_cast<int64_t*>({frame});\n"
        "  int resumed = given.numbers[{resumed}], cause = {end}, stopped_at = 0;\n"
        "  int64_t budget = given.numbers[{budget}], expected = 0;\n"
        "{members}{counts}"
        "  if (resumed == {none}) {{\n{before}"
        "  }} else {{\n{restore}"
        "  copy_words(shared, frame + {first_shared}, {words});\n"
        "  }}\n"
        "  __syncthreads();\n"
        "{loop}"
        "stop:\n{others}"
        "  if (cause == {end}) {{\n{after}  }}\n"
        "  if (cause == {pause}) copy_words(frame + {first_shared}, shared, {words});\n"
        "  if (threadIdx.x == 0) {{\n"
        "  frame[{cause_word}] = cause, frame[{loop_word}] = stopped_at, frame[{expected_word}] = expected;\n{save}"
        "  }}\n",
        fmt::arg("words", words), fmt::arg("frame", fixed(frame)), fmt::arg("resumed", int{kResumed}),
        fmt::arg("budget", int{kBudget}), fmt::arg("end", number_of(WholeLoop::Stop::Cause::kEnd)),
        fmt::arg("pause", number_of(WholeLoop::Stop::Cause::kPause)), fmt::arg("none", kNoLoop),
        fmt::arg("members", members), fmt::arg("others", others), fmt::arg("counts", counts),
        fmt::arg("before", copies(nest.before)), fmt::arg("restore", restore), fmt::arg("first_shared", kFirstShared),
        fmt::arg("loop", loop(nest.outermost)), fmt::arg("after", copies(nest.after)),
        fmt::arg("cause_word", int{kCause}), fmt::arg("loop_word", int{kLoop}),
        fmt::arg("expected_word", int{kExpected}), fmt::arg("save", save));
    source_.body = take_arguments(text, source_.numbers);
  }

  Source finish() && { return std::move(source_); }

 private:
  static int number_of(WholeLoop::Stop::Cause cause) { return static_cast<int>(cause); }

  std::string fixed(std::byte* address) {
    const auto place = std::ranges::find(source_.pointers, address, &Pointer::fixed) - source_.pointers.begin();
    if (place == std::ssize(source_.pointers)) source_.pointers.push_back({.fixed = address});
    return fmt::format("given.pointers[{}]", place);
  }

  std::string index(size_t loop) const {
    return fmt::format(fmt::runtime(nest_.loops[loop].reverse ? "(length{0} - 1 - count{0})" : "count{0}"), loop);
  }

  // Distances in the memory outside may depend on a loop's length.
  std::string address(const Place& place) const {
    const bool is_local = place.root == Place::Root::kLocal;
    const auto distance = [&](int64_t bytes) { return is_local ? integer_literal(bytes) : argument(bytes); };
    std::string text = is_local ? "local"
                                : fmt::format("given.pointers[{}]",
                                              place.number + (place.root == Place::Root::kStack ? nest_.pointers : 0));
    if (place.bytes != 0) text += " + " + distance(place.bytes);
    for (const Place::Move& move : place.moves) {
      if (move.for_each_index != 0) text += fmt::format(" + {} * {}", index(move.loop), distance(move.for_each_index));
      if (move.if_count_is_odd != 0)
        text += fmt::format(" + (count{} & 1) * {}", move.loop, distance(move.if_count_is_odd));
    }
    return text;
  }

  std::string scalar(const char* type, const Place& place) const {
    return fmt::format("*reinterpret_cast<{}*>({})", type, address(place));
  }

  std::string copies(const std::vector<LoopNest::Copy>& all) const {
    std::string text;
    for (const auto& [from, to, bytes] : all)
      text += fmt::format("  copy_words({}, {}, {});\n", address(to), address(from), bytes / 8);
    return text;
  }

  std::string call(const Statement& statement) {
    std::string text;
    for (const Work& work : survey_.works.at(&statement)) {
      const auto address_of = [&](size_t i) {
        const Pointer& pointer = work.pointers[i];
        const std::string start =
            pointer.fixed != nullptr ? fixed(pointer.fixed) : address(statement.places[pointer.slot]);
        const bool is_of_members = survey_.members && survey_.members->lie_along(work.layouts[i].shape);
        const int64_t share =
            is_of_members ? work.layouts[i].strides[0] * static_cast<int64_t>(size_of(pointer.dtype)) : 0;
        return fmt::format("{} + {}{}", start, pointer.bytes, share != 0 ? " + first_member * " + argument(share) : "");
      };
      text += fmt::format("  for (uint32_t block = 0; block < {}; ++block) {{\n{}{}  }}\n  __syncthreads();\n",
                          work.blocks, declare_pointers(work.pointers, address_of), work.body);
    }
    return text;
  }

  static void list_loops(std::span<const Statement> statements, std::vector<size_t>& loops) {
    for (const Statement& statement : statements) {
      if (statement.loop) loops.push_back(*statement.loop);
      list_loops(statement.body, loops);
      list_loops(statement.otherwise, loops);
    }
  }

  // A test of whether the launch is on its way to a loop among the statements; or nothing, if they have none.
  static std::optional<std::string> resumes_in(std::span<const Statement> statements) {
    std::vector<size_t> loops;
    list_loops(statements, loops);
    if (loops.empty()) return std::nullopt;
    return fmt::format("(resumed >= {} && resumed <= {})", loops.front(), loops.back());
  }

  std::string block(std::span<const Statement> statements) {
    std::string text;
    for (size_t i = 0; i < statements.size(); ++i) {
      const Statement& statement = statements[i];
      const std::string own = statement.kernel != nullptr ? call(statement)
                              : statement.loop            ? loop(statement)
                                                          : branches(statement);
      // On its way, a launch passes by what comes before its loop.
      text += !resumes_in(statements.subspan(i)) ? own
                                                 : fmt::format("  if (resumed == {} || {}) {{\n{}  }}\n", kNoLoop,
                                                               resumes_in({&statement, 1}).value_or("false"), own);
    }
    return text;
  }

  // A branch may write over its flag, so every thread reads that first.
  std::string branches(const Statement& choice) {
    const std::string if_true = block(choice.body);
    const std::string if_false = block(choice.otherwise);
    return fmt::format("  if (resumed == {} ? read_together({}) : {}) {{\n{}  }} else {{\n{}  }}\n", kNoLoop,
                       scalar("bool", choice.places[0]), resumes_in(choice.body).value_or("false"), if_true, if_false);
  }

  static std::string stop_if(const std::string& condition, WholeLoop::Stop::Cause cause, size_t loop,
                             const std::string& expected = "0") {
    return fmt::format("  if ({}) {{ cause = {}, stopped_at = {}, expected = {}; goto stop; }}\n", condition,
                       number_of(cause), loop, expected);
  }

  std::string steps_in(size_t stack) const {
    for (size_t loop = 0; loop < nest_.loops.size(); ++loop) {
      if (std::ranges::count(nest_.loops[loop].stacks_filled, stack) > 0) return fmt::format("count{}", loop);
    }
    return fmt::format("given.numbers[{}]", kFirstStack + stack);
  }

  std::string start_of(size_t number) const {
    const LoopNest::Loop& loop = nest_.loops[number];
    const std::string length = fmt::format("length{}", number);
    std::string text = fmt::format(
        "  count{} = 0;\n  {} = {};\n", number, length,
        loop.length_at ? fmt::format("read_together({})", scalar("int64_t", *loop.length_at)) : argument(loop.length));
    if (!loop.is_dynamic()) return text;
    constexpr auto kWrong = WholeLoop::Stop::Cause::kWrongLength;
    const auto require = [&](const std::string& steps) {
      text += stop_if(length + " != " + steps, kWrong, number, steps);
    };
    text += stop_if(length + " < 0", kWrong, number);
    if (loop.sequence_length != kUnknown) require(argument(loop.sequence_length));
    for (const size_t stack : loop.stacks_read) require(steps_in(stack));
    return text;
  }

  std::string head_of(size_t number) const {
    const LoopNest::Loop& loop = nest_.loops[number];
    std::string text = fmt::format("  if (count{0} >= length{0}{1}) break;\n", number,
                                   loop.flag ? " || !" + scalar("bool", *loop.flag) : "");
    std::string pauses = "budget < 0";
    for (const size_t stack : loop.stacks_filled) {
      pauses +=
          fmt::format(fmt::runtime(loop.flag ? " || count{} >= given.numbers[{}]" : " || length{} > given.numbers[{}]"),
                      number, kFirstStack + stack);
    }
    text += stop_if(pauses, WholeLoop::Stop::Cause::kPause, number);
    text += fmt::format("  budget -= {};\n", static_cast<int64_t>(kCyclesOfBarrier + survey_.own_cycles[number]));
    // Each thread stores the index for itself, which saves a barrier.
    if (loop.index) text += fmt::format("  {} = {};\n", scalar("int64_t", *loop.index), index(number));
    for (const Place& slice : loop.slices) {
      const int64_t bytes = slice.moves.back().for_each_index;
      if (!survey_.read.contains({slice.root, slice.number}) || bytes == 0 || survey_.members) continue;
      text += fmt::format("  prefetch_step({0}, {1}, length{2} - count{2});\n", address(slice),
                          argument(loop.reverse ? -bytes : bytes), number);
    }
    return text;
  }

  std::string loop(const Statement& statement) {
    const size_t number = *statement.loop;
    const bool has_loops = resumes_in(statement.body).has_value();
    return fmt::format(
        "  if (resumed == {none}) {{\n{start}  }}\n"
        "  if (resumed == {number}) resumed = {none};\n"
        "  for (;; ++count{number}) {{\n"
        "  if ({is_at_head}) {{\n{head}  }}\n"
        "{body}  }}\n"
        "  __syncthreads();\n",
        fmt::arg("none", kNoLoop), fmt::arg("number", number), fmt::arg("start", start_of(number)),
        fmt::arg("is_at_head", has_loops ? fmt::format("resumed == {}", kNoLoop) : "true"),
        fmt::arg("head", head_of(number)), fmt::arg("body", block(statement.body)));
  }

  const LoopNest& nest_;
  const Survey& survey_;
  Source source_;
};

class LoopInBlock final : public WholeLoop, public OnStream {
 public:
  LoopInBlock(const LoopNest& nest, const Survey& survey, const Array& frame, Source source)
      : OnStream{survey.stream},
        launch_(*this, "loop", survey.blocks(), kBlockThreads, std::move(source)),
        state_(DType::kInt64, {kFirstCount + (2 * std::ssize(nest.loops))}, frame.bytes()),
        given_(nest.pointers),
        // A launch is given only addresses that exist.
        pointers_(nest.pointers + nest.stacks, frame.bytes()),
        budget_(kCyclesBetweenPolls / survey.turns()),
        is_brief_(std::ranges::none_of(nest.loops, &LoopNest::Loop::is_dynamic) &&
                  (survey.step.in_block + kCyclesOfBarrier) * static_cast<double>(nest.loops[0].length) <
                      static_cast<double>(budget_)) {}

  ~LoopInBlock() override { wait(); }

  bool is_brief() const override { return is_brief_; }

  void run(std::byte* const* pointers) override { start(pointers, kNoLoop, std::numeric_limits<int64_t>::max()); }

  Stop advance(std::byte* const* pointers, std::span<const Stack> stacks, std::optional<Stop> pause) override {
    for (size_t i = 0; i < stacks.size(); ++i) {
      if (stacks[i].room != nullptr) pointers_[given_ + i] = stacks[i].room;
      launch_.set_number(kFirstStack + i, stacks[i].steps);
    }
    start(pointers, pause ? static_cast<int64_t>(pause->loop) : kNoLoop, budget_);
    const Array state = stream->download({&state_, 1})[0];
    const std::span<const int64_t> words = state.values<int64_t>();
    const auto loop = static_cast<size_t>(words[kLoop]);
    const size_t count = kFirstCount + (2 * loop);
    return {static_cast<Stop::Cause>(words[kCause]), loop, words[count], words[count + 1], words[kExpected]};
  }

 private:
  void start(std::byte* const* pointers, int64_t resumed, int64_t budget) {
    std::copy_n(pointers, given_, pointers_.begin());
    launch_.set_number(kResumed, resumed);
    launch_.set_number(kBudget, budget);
    launch_(pointers_.data());
  }

  Launch launch_;
  Array state_;
  size_t given_;
  std::vector<std::byte*> pointers_;
  int64_t budget_;
  bool is_brief_;
};

}  // namespace

std::unique_ptr<WholeLoop> GpuComposer::whole(const LoopNest& nest) {
  std::optional<Members> members;
  if (nest.is_shared_out) {
    const Survey together(nest, std::nullopt);
    if (together.is_possible && !together.has_branches) members = independent_members(nest, together.works);
    if (!members) return nullptr;
  }
  const Survey survey(nest, members);
  if (!survey.is_possible || !survey.stream || !survey.is_quicker()) return nullptr;
  if (!frame_.valid()) frame_ = stream_.memory().allocate(DType::kInt64, {kFirstShared + (kMostLocalBytes / 8)});
  Source source = Writer(nest, survey, frame_.bytes()).finish();
  if (source.pointers.size() + source.numbers.size() > kMostArguments) return nullptr;
  return std::make_unique<LoopInBlock>(nest, survey, frame_, std::move(source));
}

}  // namespace refluent::kernels::cuda
