#include "passes/specialize.h"

#include <utility>

#include "graph/calls.h"
#include "graph/dependencies.h"
#include "graph/edits.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "passes/emitter.h"
#include "passes/simplify.h"
#include "passes/size_folding.h"

namespace refluent::passes {
namespace {

using ir::Block;
using ir::Loop;
using ir::Op;
using ir::Type;
using ir::Value;
using ir::Values;
using enum ir::OpKind;
using Runs = Emitter::Runs;

Type without_unknown_sizes(Type type) {
  std::ranges::replace(type.shape, kUnknown, 0);
  return type;
}

Type slice_type(const Value* sequence) {
  return {sequence->type.dtype, {sequence->type.shape.begin() + 1, sequence->type.shape.end()}};
}

Shape with_length(int64_t length, Shape shape) {
  shape.insert(shape.begin(), length);
  return shape;
}

class Specializer {
 public:
  Specializer(const Fragment& fragment, ir::Graph& function, const Options& options)
      : twins_(fragment.twins),
        live_(*fragment.graph, fragment.results),
        copies_(fragment.graph->values.size()),
        uses_(live_ops(fragment.ops), fragment.results),
        function_(function),
        emitter_(function, function.root(), options.simplifies),
        options_(options) {}

  void run(const Fragment& fragment, std::span<const Fact> facts) {
    static const auto kArgument = std::make_shared<const ir::Source>("an argument");
    emitter_.source = kArgument;
    ir::Replacements unread;
    for (size_t i = 0; i < facts.size(); ++i) {
      Value* argument = function_.add_argument(function_.root(), facts[i].type);
      copy(fragment.arguments[i]) = facts[i].value.valid() ? emitter_.constant(facts[i].value)
                                    : facts[i].symbol      ? size_as(*facts[i].symbol, argument->type.dtype)
                                                           : argument;
      if (twins_.contains(fragment.arguments[i])) unread[fragment.arguments[i]] = argument;
    }
    prefer_twins(fragment.arguments);
    copy_ops(fragment.ops);
    for (const Value* result : fragment.results)
      function_.root()->results.push_back(unread.contains(result) ? unread[result] : copy(result));
  }

 private:
  Value*& copy(const Value* value) { return copies_[value->id]; }

  void prefer_twins(const Values& values) {
    for (const Value* value : values) {
      if (const auto twin = twins_.find(value); twin != twins_.end()) copy(value) = copy(twin->second);
    }
  }

  std::vector<Op*> live_ops(std::vector<Op*> ops) const {
    std::erase_if(ops, [&](const Op* op) { return !live_.contains(op); });
    return ops;
  }

  Value* size_as(int64_t size, DType dtype) {
    return emitter_.emit(kAsType, {emitter_.size(size)}, {{"dtype", to_string(dtype)}});
  }

  Values copies(const Values& values) {
    Values found;
    found.reserve(values.size());
    for (const Value* value : values) found.push_back(copy(value));
    return found;
  }

  void define(const Op& op, const Values& outputs) {
    for (const Value* output : op.outputs) copy(output) = outputs[output->index];
  }

  // Whether the call is one of graph/calls.h in every respect, and the device has a kernel for it.
  bool runs_whole(const Op& call, const Values& inputs) const {
    if (options_.device == nullptr || ir::find_call(call.attributes.text("name")) == nullptr) return false;
    ir::Types operands;
    for (const Value* input : inputs) {
      if (input == nullptr || !input->type.is_static() || std::ranges::count(input->type.shape, 0) > 0) return false;
      operands.push_back(input->type);
    }
    try {
      const ir::Types results = ir::infer_types(kFused, {operands, call.attributes, function_.symbols.get()});
      if (!std::ranges::equal(results, call.outputs, ir::compatible, {}, &Value::type)) return false;
    } catch (const Error&) {
      return false;  // Files of version 1 give their calls no attributes.
    }
    return options_.device->has_kernel({operands, call.attributes});
  }

  void copy_call(const Op& call) {
    const Values inputs = copies(call.inputs);
    if (runs_whole(call, inputs)) return define(call, emitter_.emit_all(kFused, inputs, call.attributes));
    for (const Value* argument : call.blocks[0]->arguments) copy(argument) = inputs[argument->index];
    inline_block(call, *call.blocks[0]);
  }

  void copy_ops(const std::vector<Op*>& ops) {
    for (const Op* op : ops) {
      if (!live_.contains(op) || copy(op->outputs[0]) != nullptr) continue;
      emitter_.source = op->source;
      if (ir::is_loop(op->kind)) {
        copy_loop(Loop(*op));
      } else if (op->kind == kCond) {
        copy_cond(*op);
      } else if (op->kind == kCall) {
        copy_call(*op);
      } else if (op->outputs.size() > 1) {
        define(*op, emitter_.emit_all(op->kind, copies(op->inputs), op->attributes));
      } else {
        copy(op->output()) = copy_primitive(*op);
      }
      if (!op->blocks.empty()) prefer_twins(op->outputs);
    }
  }

  Value* copy_primitive(const Op& op) {
    if (op.kind == kIdentity || op.kind == kStopGradient || op.kind == kGradient) return copy(op.inputs[0]);
    if (op.kind == kAssign) {
      Value* value = copy(op.inputs[0]);
      Value declared{.type = op.output()->type};
      ir::infer_types({.kind = kAssign, .inputs = {value, &declared}, .attributes = op.attributes, .source = op.source},
                      function_.symbols.get());
      return value;
    }
    Values inputs = copies(op.inputs);
    // A check that is bound to fail usually guards the sizes of the next op, whose own complaint would say less.
    if (const Array* flags = op.kind == kCheck ? ir::constant_of(inputs[1]) : nullptr) {
      if (std::ranges::count(flags->values<bool>(), false) > 0) {
        throw Error(ErrorKind::kCheck, op.attributes.text("message"), op.source);
      }
    }
    Value* result = emitter_.emit(op.kind, std::move(inputs), op.attributes);

    // A product that is only ever read transposed, as a weight's gradient often is, is computed that way round.
    const Op* transposed = options_.simplifies && op.kind == kPermute ? made_by(result, kPermute) : nullptr;
    if (transposed != nullptr && result->type.rank() == 2 && made_by(op.inputs[0], kMatmul) != nullptr &&
        uses_.count(op.inputs[0]) == 1) {
      const Values& factors = op.inputs[0]->op->inputs;
      // A product that an earlier stage has computed comes without its factors.
      if (copy(factors[0]) == nullptr || copy(factors[1]) == nullptr) return result;
      return emitter_.emit(kMatmul, {emitter_.transpose(copy(factors[1])), emitter_.transpose(copy(factors[0]))});
    }
    return result;
  }

  void inline_block(const Op& op, const Block& block) {
    copy_ops(block.ops);
    for (const Value* output : op.outputs) copy(output) = copy(block.results[output->index]);
  }

  // Copies a block that may never run. If its sizes are wrong, it gives the error instead of throwing it.
  std::optional<Error> try_copy(const Op& owner, const Block& block) {
    std::optional<Error> failure;
    const Block* inside = emitter_.block();
    try {
      copy_ops(block.ops);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kMemory || function_.symbols) throw;
      failure = error.at(owner.source);
      while (emitter_.block() != inside) emitter_.leave();
    }
    emitter_.source = owner.source;
    return failure;
  }

  // A value that raises `error` when it is computed. It bypasses the emitter, which might move it out of its block.
  Value* failing(const Type& type, const Error& error) {
    const Values inputs = {emitter_.zeros(without_unknown_sizes(type)), emitter_.number(0, DType::kBool)};
    return function_.append(emitter_.block(), kCheck, inputs, {{"message", error.message()}}, error.source())->output();
  }

  void copy_cond(const Op& op) {
    Value* flag = copy(op.inputs[0]);
    if (const Array* known = ir::constant_of(flag)) {
      inline_block(op, *op.blocks[known->item<bool>() ? 0 : 1]);
      return;
    }
    std::vector<Block*> blocks;
    std::vector<Values> results(2, Values(op.outputs.size()));
    for (size_t side = 0; side < 2; ++side) {
      blocks.push_back(emitter_.enter(Runs::kPerhapsOnce));
      const auto failure = try_copy(op, *op.blocks[side]);
      for (const Value* output : op.outputs) {
        if (!live_.contains(output)) continue;
        const Value* result = op.blocks[side]->results[output->index];
        results[side][output->index] = failure ? failing(result->type, *failure) : copy(result);
      }
      emitter_.leave();
    }

    Values kept;
    for (Value* output : op.outputs) {
      if (!live_.contains(output)) continue;
      Value* if_true = results[0][output->index];
      Value* if_false = results[1][output->index];
      if (if_true == if_false) {
        copy(output) = if_true;
      } else if (if_true->type == flag->type && constant_of(if_true) != nullptr && constant_of(if_false) != nullptr) {
        copy(output) = emitter_.emit(kEqual, {flag, if_true});
      } else {
        kept.push_back(output);
        blocks[0]->results.push_back(if_true);
        blocks[1]->results.push_back(if_false);
      }
    }
    if (kept.empty()) return;
    const Op* cond = function_.append(emitter_.block(), kCond, {flag}, {}, op.source, blocks);
    for (size_t i = 0; i < kept.size(); ++i) copy(kept[i]) = cond->outputs[i];
  }

  // `carries` holds the places in the original of those that are kept.
  struct LoopCopy {
    int64_t length = ir::kFromOperand;
    Block* body = nullptr;
    std::vector<size_t> carries;
    Values initial;
    Values sequences;
  };

  void copy_loop(const Loop& loop) {
    const Op& op = loop.op;
    Value* length = op.size_operands().empty() ? nullptr : copy(op.size_operands()[0]);
    LoopCopy parts{.length = loop.length};
    ir::Symbols& sizes = emitter_.symbols();
    if (const std::optional<int64_t> known = length != nullptr ? known_size(length, sizes) : std::nullopt) {
      parts.length = sizes.for_axis(*known);
      length = nullptr;
    }
    if (length == nullptr && sizes.example(parts.length) < 0)
      ir::fail_at(op.source, "it cannot take {} steps", parts.length);
    const bool counted = op.kind == kScan && length == nullptr;

    parts.body = emitter_.enter(counted && parts.length != 0 ? Runs::kSurelyOften : Runs::kPerhapsOften);
    copy(loop.index()) = function_.add_argument(parts.body, loop.index()->type);
    if (counted) emitter_.ranges().note_index(copy(loop.index()), parts.length);
    begin_carries(loop, parts);
    prefer_twins(loop.body.arguments);
    begin_slices(loop, parts, counted);
    end_body(loop, parts, try_copy(op, loop.body));
    emitter_.leave();

    // What is left after this is what the loop itself must compute.
    Values originals;
    for (const size_t i : parts.carries) originals.push_back(loop.last(i));
    std::vector<std::pair<const Value*, size_t>> stacks;
    for (size_t i = 0; i < loop.outputs; ++i) {
      if (!live_.contains(loop.stacked(i))) continue;
      Value* output = copy(loop.stacked(i));
      copy(loop.stacked(i)) = stacked_without_loop(output, parts, counted);
      if (copy(loop.stacked(i)) != nullptr) continue;
      Values& results = parts.body->results;
      const auto same = std::find(results.begin() + std::ssize(originals), results.end(), output);
      stacks.emplace_back(loop.stacked(i), same - results.begin());
      if (same == results.end()) results.push_back(output);
    }
    const bool takes_no_step = counted && parts.length == 0;
    if (takes_no_step && stacks.empty()) {
      for (size_t i = 0; i < originals.size(); ++i) copy(originals[i]) = parts.initial[i];
      return;
    }
    if (parts.body->results.empty()) return;

    Values inputs = parts.initial;
    inputs.insert(inputs.end(), parts.sequences.begin(), parts.sequences.end());
    if (length != nullptr) inputs.push_back(length);
    ir::Attributes attributes = op.attributes;
    attributes.set("carries", std::ssize(originals));
    attributes.set("sizes", ir::Integers{parts.length});
    const Op* made = function_.append(emitter_.block(), op.kind, inputs, attributes, op.source, {parts.body});
    for (size_t i = 0; i < originals.size(); ++i) {
      Value* next = parts.body->results[i];
      const bool settles =
          counted && next->block != parts.body && next->type.is_static() && next->type == made->outputs[i]->type;
      copy(originals[i]) = takes_no_step ? parts.initial[i] : settles ? next : made->outputs[i];
    }
    for (const auto& [original, place] : stacks) copy(original) = made->outputs[place];
  }

  void begin_carries(const Loop& loop, LoopCopy& parts) {
    for (size_t i = 0; i < loop.carries; ++i) {
      const bool structural = loop.op.kind == kWhile && i < 2;
      if (!structural && !live_.needs_carry(loop, i)) continue;
      // A while loop's count is rebuilt if nothing needs it.
      Value* initial = live_.needs_carry(loop, i) ? copy(loop.initial(i)) : emitter_.number(0, DType::kInt64);
      if (!structural && (loop.next(i) == loop.carry(i) || loop.next(i) == loop.initial(i))) {
        copy(loop.carry(i)) = copy(loop.last(i)) = initial;
        continue;
      }
      parts.carries.push_back(i);
      parts.initial.push_back(initial);
      copy(loop.carry(i)) = function_.add_argument(parts.body, initial->type);
    }
  }

  void begin_slices(const Loop& loop, LoopCopy& parts, bool counted) {
    for (size_t i = 0; i < loop.sequences; ++i) {
      if (!live_.contains(loop.slice(i))) continue;
      Value* sequence = copy(loop.sequence(i));
      const Type type = slice_type(sequence);
      const int64_t size = sequence->type.shape[0];
      if (counted && size != kUnknown && !emitter_.symbols().equal(size, parts.length)) {
        ir::fail_at(loop.op.source, "it takes {} steps, but a sequence has {}", parts.length, size);
      }
      if (const Op* broadcast = counted ? made_by(sequence, kBroadcastTo) : nullptr) {
        Value* repeated = broadcast->inputs[0];
        if (repeated->type.rank() == sequence->type.rank() && repeated->type.shape[0] == 1) {
          repeated = emitter_.reshape(repeated, slice_type(repeated).shape);
        }
        if (repeated->type.rank() <= type.rank()) {
          copy(loop.slice(i)) = emitter_.broadcast(repeated, type.shape);
          continue;
        }
      }
      const auto place = static_cast<size_t>(std::ranges::find(parts.sequences, sequence) - parts.sequences.begin());
      if (place == parts.sequences.size()) {
        parts.sequences.push_back(sequence);
        emitter_.ranges().note_slice(function_.add_argument(parts.body, type), sequence);
      }
      copy(loop.slice(i)) = parts.body->arguments[1 + parts.carries.size() + place];
    }
  }

  // Sets the next carries, and leaves each step's output where the copy of its stack will go.
  void end_body(const Loop& loop, const LoopCopy& parts, std::optional<Error> failure) {
    for (const size_t i : parts.carries) {
      if (failure || !live_.needs_carry(loop, i)) continue;
      const Type& before = copy(loop.carry(i))->type;
      const Type& after = copy(loop.next(i))->type;
      if (emitter_.symbols().compatible(before, after)) continue;
      failure = Error(ErrorKind::kInvalid, carry_changed(before, after), loop.op.source);
      if (function_.symbols) throw Error(*failure);
    }
    for (const size_t i : parts.carries) {
      Value* carry = copy(loop.carry(i));
      Value* next = live_.needs_carry(loop, i) ? copy(loop.next(i)) : carry;
      parts.body->results.push_back(failure ? failing(carry->type, *failure) : next);
    }
    for (size_t i = 0; i < loop.outputs; ++i) {
      if (!live_.contains(loop.stacked(i))) continue;
      copy(loop.stacked(i)) = failure ? failing(loop.output(i)->type, *failure) : copy(loop.output(i));
    }
  }

  Value* stacked_without_loop(Value* output, const LoopCopy& parts, bool counted) {
    if (counted && parts.length == 0) {
      // The loop stays if a size is open, since the values that it captures may tell it.
      if (std::ranges::count(output->type.shape, kUnknown) > 0) return nullptr;
      return emitter_.zeros({output->type.dtype, with_length(0, output->type.shape)});
    }
    if (output->block != parts.body) {
      if (!counted || !output->type.is_static()) return nullptr;
      return emitter_.broadcast(output, with_length(parts.length, output->type.shape));
    }
    const int64_t slice = output->index - 1 - std::ssize(parts.carries);
    return output->op == nullptr && slice >= 0 ? parts.sequences[slice] : nullptr;
  }

  const decltype(Fragment::twins)& twins_;
  const ir::Liveness live_;
  Values copies_;
  const ir::Uses uses_;
  ir::Graph& function_;
  Emitter emitter_;
  Options options_;
};

}  // namespace

std::string carry_changed(const Type& before, const Type& after) {
  return fmt::format("a carry starts as {}, but a step makes it {}. A carry keeps its type and size.",
                     to_string(before), to_string(after));
}

Function specialize(const Fragment& fragment, std::span<const Fact> facts, const Options& options) {
  auto function = std::make_unique<ir::Graph>();
  function->symbols = options.symbols;
  Specializer(fragment, *function, options).run(fragment, facts);
  return function;
}

Function specialize(const ir::Graph& function, Options options) {
  options.symbols = function.symbols;
  std::vector<Fact> facts;
  for (const Value* argument : function.root()->arguments) facts.push_back({argument->type});
  return specialize(fragment_of(function, *function.root()), facts, options);
}

}  // namespace refluent::passes
