// One core's commands, a step at a time: the rules of tiling/stream.py and operands.py.
#pragma once

#include <algorithm>

#include "agenda.h"

struct Axis {
  explicit Axis(const Object& axis)
      : loop(axis["loop"].integer()), stride(axis["stride"].integer()) {
    Object window = axis["window"];
    if (!window.is_true()) return;
    tap_loop = window["tap_loop"].integer();
    step = window["step"].integer();
    dilation = window["dilation"].integer();
    padding = window["padding"].integer();
    size = window["size"].integer();
  }

  Int loop, stride, tap_loop = -1, step = 1, dilation = 1, padding = 0, size = 0;
};

struct Tile {
  Int offset = 0;
  Shape shape;

  bool operator==(const Tile& other) const {
    return offset == other.offset && shape == other.shape;
  }
};

struct Operand {
  explicit Operand(const Object& operand)
      : axes(operand["access"]["axes"].each([](const Object& axis) { return Axis(axis); })),
        offset(operand["access"]["offset"].integer()),
        least_elements(operand["least_elements"].integer()),
        element_bytes(Int(operand["element_bytes"].real())),
        row_multiple(operand["row_multiple"].integer()),
        packed(operand["packed"].is_true()),
        reloaded(operand["reloaded"].is_true()) {}

  // The part in memory of the tile at `firsts`. False if it all lies outside the tensor.
  bool locate(const Shape& firsts, const Shape& extents, Tile& tile) const {
    tile.offset = offset;
    tile.shape.clear();
    for (const Axis& axis : axes) {
      Int first = firsts[axis.loop], end = first + extents[axis.loop];
      if (axis.tap_loop >= 0) {
        Int tap = firsts[axis.tap_loop], last_tap = tap + extents[axis.tap_loop] - 1;
        first = std::max<Int>(0, first * axis.step + tap * axis.dilation - axis.padding);
        end = std::min(axis.size,
                       (end - 1) * axis.step + last_tap * axis.dilation - axis.padding + 1);
      }
      if (end <= first) return false;
      tile.offset += first * axis.stride;
      tile.shape.push_back(end - first);
    }
    if (axes.empty()) tile.shape.push_back(least_elements);
    return true;
  }

  void cut(const Tile& tile, Transfer& transfer) const {
    const Shape& shape = tile.shape;
    Int pitch = pieces(shape.back(), row_multiple) * row_multiple, length = 1;
    size_t outer = shape.size();
    if (packed) {
      for (length = pitch, --outer; outer;) length *= shape[--outer];
    }
    while (outer && (axes.empty() || axes[outer - 1].stride == length || shape[outer - 1] == 1)) {
      length *= shape[--outer];
      if (pitch != shape.back()) break;
    }
    Shape &counts = transfer.counts, &strides = transfer.strides_bytes;
    counts.assign(1, 1);
    strides.assign(1, 0);
    while (outer--) {  // an axis that carries on the one inside it joins that
      Int stride = axes[outer].stride * element_bytes;
      if (counts.back() == 1) strides.back() = stride;
      if (stride == counts.back() * strides.back()) {
        counts.back() *= shape[outer];
      } else if (shape[outer] > 1) {
        counts.push_back(shape[outer]);
        strides.push_back(stride);
      }
    }
    transfer.run_bytes = length * element_bytes;
    transfer.first_byte = packed ? 0 : tile.offset * element_bytes;
  }

  std::vector<Axis> axes;
  Int offset, least_elements, element_bytes, row_multiple;
  bool packed, reloaded;
};

struct Step {
  explicit Step(const Object& step)
      : reads(step["reads"].shape()),
        writes(step["writes"].shape()),
        loaded(step["loaded"].shape()),
        stored(step["stored"].shape()),
        unit(int(step["unit"].integer())) {}

  Shape reads, writes, loaded, stored;
  int unit;  // -1 without a kernel
};

// A single step, or a loop's first, middle and last.
using Node = std::vector<Step>;

struct Layout {
  Shape loops, reduced;
  std::vector<Operand> operands;
  std::vector<Node> body;
};

struct Choice {
  Shape tile, order, copies;
  std::vector<Shape> kernel_cycles;  // by step and by kind of tile, as `Batch.kernel_table`
};

enum Unit { LOAD, STORE, FIRST_COMPUTE_UNIT, UNITS = FIRST_COMPUTE_UNIT + 2 };

inline bool among(Int number, const Shape& some) {
  return std::find(some.begin(), some.end(), number) != some.end();
}

// It remembers what each buffer holds, and never loads that again.
class Stream {
 public:
  Stream(const Layout& layout, const Choice& choice, Int first_job, Int end_job)
      : layout_(layout),
        choice_(choice),
        job_(first_job),
        end_job_(end_job),
        firsts_(layout.loops.size()),
        extents_(choice.tile),
        latest_(choice.copies.size(), -1) {
    for (Int copies : choice.copies) {
      first_buffers_.push_back(held_.size());
      held_.resize(held_.size() + copies);
    }
    for (Int loop : layout.reduced) chunks_ *= pieces(layout.loops[loop], choice.tile[loop]);
    for (size_t loop = 0; loop < extents_.size(); ++loop)
      if (layout.loops[loop] % choice.tile[loop]) ragged_.push_back(loop);
  }

  size_t buffers() const { return held_.size(); }

  // Fills in the next step's commands, each of which `make` gives it. False if there is none.
  template <class Make>
  bool next(Make make) {
    if (job_ == end_job_) return false;
    const Node& node = layout_.body[node_];
    bool is_last = node.size() == 1 || turn_ + 1 == chunks_;
    if (!node_ && !turn_) move(job_, choice_.order);
    move(turn_, layout_.reduced);
    size_t which = turn_ ? 1 + is_last : 0;
    issue(node[which], choice_.kernel_cycles[first_step_ + which][kind()], make);
    turn_ = is_last ? 0 : turn_ + 1;
    if (is_last) first_step_ += node.size();
    if (is_last && ++node_ == layout_.body.size()) node_ = first_step_ = 0, ++job_;
    return true;
  }

 private:
  void move(Int turn, const Shape& loops) {
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      Int size = layout_.loops[*loop], extent = choice_.tile[*loop];
      if (extent >= size) continue;
      Int count = pieces(size, extent);
      firsts_[*loop] = turn % count * extent;
      extents_[*loop] = std::min(extent, size - firsts_[*loop]);
      turn /= count;
    }
  }

  size_t kind() const {
    size_t bits = 0;
    for (size_t n = 0; n < ragged_.size(); ++n)
      bits |= size_t(extents_[ragged_[n]] < choice_.tile[ragged_[n]]) << n;
    return bits;
  }

  Int latest(Int position) const {
    return first_buffers_[position] +
           (latest_[position] < 0 ? choice_.copies[position] - 1 : latest_[position]);
  }

  Int renewed(Int position) {
    if (++latest_[position] == choice_.copies[position]) latest_[position] = 0;
    return latest(position);
  }

  template <class Make>
  void issue(const Step& step, Int kernel_cycles, Make make) {
    sources_.clear();
    for (Int position : step.reads)
      sources_.push_back(among(position, step.loaded) ? loaded(position, make) : latest(position));
    const Shape* results = &sources_;  // without a kernel, the tile that was loaded is stored
    if (step.unit >= 0) {
      Task& kernel = make(FIRST_COMPUTE_UNIT + step.unit);
      kernel.kernel_cycles = kernel_cycles;
      kernel.reads.swap(sources_);
      for (Int position : step.writes)
        kernel.writes.push_back(among(position, step.reads) ? latest(position) : renewed(position));
      results = &kernel.writes;
    }
    for (size_t n = 0; n < step.writes.size(); ++n) {
      const Operand& operand = layout_.operands[step.writes[n]];
      if (!among(step.writes[n], step.stored) || !operand.locate(firsts_, extents_, tile_))
        continue;
      Task& store = make(STORE);
      store.reads.push_back((*results)[n]);
      operand.cut(tile_, store.transfer);
    }
  }

  // The buffer that has an input's tile.
  template <class Make>
  Int loaded(Int position, Make make) {
    const Operand& operand = layout_.operands[position];
    if (!operand.locate(firsts_, extents_, tile_)) return latest(position);
    auto first = held_.begin() + first_buffers_[position], end = first + choice_.copies[position];
    auto found = operand.reloaded ? end : std::find(first, end, tile_);
    if (found != end) return found - held_.begin();
    Int buffer = renewed(position);
    Task& load = make(LOAD);
    load.writes.push_back(buffer);
    operand.cut(tile_, load.transfer);
    std::swap(held_[buffer], tile_);
    return buffer;
  }

  const Layout& layout_;
  const Choice& choice_;
  Int job_, end_job_, turn_ = 0, chunks_ = 1;
  size_t node_ = 0, first_step_ = 0;
  Shape firsts_, extents_, ragged_;
  Shape latest_;  // of each operand's buffers, the most recently filled
  Shape first_buffers_, sources_;
  std::vector<Tile> held_;  // by buffer
  Tile tile_;
};
