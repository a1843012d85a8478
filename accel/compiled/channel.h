// When a DMA channel moves a transfer: the rules of accel/cost/bursts.py and transfers.py.
#pragma once

#include <algorithm>

#include "python.h"

constexpr Int LONG_AGO = -(Int(1) << 61);

inline Int pieces(Int size, Int piece) { return (size + piece - 1) / piece; }

// Contiguous runs in memory. The counts and strides start with the innermost.
struct Transfer {
  Shape counts, strides_bytes;
  Int run_bytes = 0, first_byte = 0;

  template <class Visit>
  void each_run(Visit visit) const {
    Int rows = 1, count = counts[0], stride = strides_bytes[0];
    for (size_t axis = 1; axis < counts.size(); ++axis) rows *= counts[axis];
    for (Int row = 0; row < rows; ++row) {
      Int start = first_byte;
      for (Int axis = 1, rest = row; rest; rest /= counts[axis++])
        start += rest % counts[axis] * strides_bytes[axis];
      for (Int left = count; left; --left, start += stride) visit(start);
    }
  }
};

// How many words or lines some bytes touch. A mask is far quicker than a division.
template <bool is_power_of_two>
struct Span {
  Span(Int size_bytes, Int unit_bytes)
      : unit_bytes(unit_bytes),
        least(pieces(size_bytes, unit_bytes)),
        spare_bytes(least * unit_bytes - size_bytes) {}

  Int head_bytes(Int start) const {
    return is_power_of_two ? start & (unit_bytes - 1) : start % unit_bytes;
  }
  Int touched(Int start) const { return least + (head_bytes(start) > spare_bytes); }

  Int unit_bytes, least, spare_bytes;
};

// Of one direction.
struct ChannelRules {
  ChannelRules(const Object& dma, const Object& memory, Int latency_cycles, bool writing)
      : writing(writing),
        bus_bytes(dma["bus_bytes"].integer()),
        line_bytes(memory["line_bytes"].integer()),
        boundary_bytes(dma["boundary_bytes"].is_true() ? dma["boundary_bytes"].integer()
                                                       : -LONG_AGO),
        piece_bytes(dma["piece_bytes"].integer()),
        burst_beats(dma["burst_beats"].integer()),
        buffer_beats(dma["write_buffer_beats"].integer()),
        outstanding_bursts(dma["outstanding_bursts"].integer()),
        read_descriptors(dma["read_descriptors"].integer()),
        latency(latency_cycles),
        per_line(dma[writing ? "invalidate_cycles_per_line" : "flush_cycles_per_line"].integer()),
        pipeline(dma["pipeline_cycles"].integer()),
        interval(dma["address_interval_cycles"].integer()),
        gap(dma[writing ? "write_descriptor_gap_cycles" : "read_descriptor_gap_cycles"].integer()),
        burst_gap(dma["write_burst_gap_cycles"].integer()),
        realign(dma["realign_cycles"].integer()) {}

  // It flushes nothing, and its sizes are powers of two. It has so many descriptors that one is
  // always free before a slot is, since each in between takes at least a beat.
  bool is_plain() const {
    auto is_odd = [](Int bytes) { return (bytes & (bytes - 1)) != 0; };
    if (per_line || is_odd(bus_bytes) || is_odd(line_bytes) || is_odd(boundary_bytes)) return false;
    return writing || read_descriptors - outstanding_bursts >= 2 * pipeline;
  }

  bool writing;
  Int bus_bytes, line_bytes, boundary_bytes, piece_bytes;
  Int burst_beats, buffer_beats, outstanding_bursts, read_descriptors;
  Int latency, per_line, pipeline, interval, gap, burst_gap, realign;  // in cycles
};

struct Timing {
  Int first_beat, data_end, done, dram_bytes, beats, bursts;
};

class Channel {
 public:
  explicit Channel(const ChannelRules& rules)
      : rules_(rules),
        slots_(rules.outstanding_bursts, LONG_AGO),
        descriptors_(rules.read_descriptors, LONG_AGO) {}

  Int flush_cycles(const Transfer& transfer) const {
    if (!rules_.per_line) return 0;
    Int lines = 0;
    Span<false> span(transfer.run_bytes, rules_.line_bytes);
    transfer.each_run([&](Int start) { lines += span.touched(start); });
    return lines * rules_.per_line;
  }

  // As if nothing competed. Its first flush starts at `offered`.
  Timing time(const Transfer& transfer, Int offered) {
    if (!rules_.is_plain())
      return rules_.writing ? time<true, false>(transfer, offered)
                            : time<false, false>(transfer, offered);
    return rules_.writing ? time<true, true>(transfer, offered)
                          : time<false, true>(transfer, offered);
  }

  // With all that it has in flight.
  void postpone(Int cycles) { lag_cycles_ += cycles; }

  Int latest_address() const { return free_.address - rules_.interval; }

  // A new channel takes on a `State` of accel/cost/bursts.py, whose latest address is at cycle 0.
  void resume(const Object& state) {
    free_ = {state.item(0).integer(), state.item(1).integer(), state.item(2).integer()};
    take_on(state.item(3).shape(), slots_);
    take_on(state.item(4).shape(), descriptors_);
  }

  // The fields of such a `State`, after a transfer that is `done` then.
  Object state(Int done) const {
    const Int latest = latest_address(), intake = std::max(free_.intake, latest);
    const Int horizon = std::max({done, free_.data, intake, free_.address});
    return Object(Py_BuildValue(
        "LLLOOL", rules_.interval, free_.data - latest, intake - latest,
        in_flight(slots_, free_.slot, 0).pointer(),
        in_flight(descriptors_, free_.descriptor, rules_.pipeline).pointer(), horizon - latest));
  }

 private:
  static void take_on(const Shape& taken, Shape& ring) {
    std::copy_n(taken.rbegin(), std::min(taken.size(), ring.size()), ring.rbegin());
  }

  // Those that can still delay an address, counted from the latest.
  Object in_flight(const Shape& ring, size_t soonest, Int slack_cycles) const {
    Shape found;
    for (size_t n = soonest; n < soonest + ring.size(); ++n) {
      Int cycle = ring[n < ring.size() ? n : n - ring.size()] - latest_address();
      if (cycle + slack_cycles > 0) found.push_back(cycle);
    }
    return tuple_of(found);
  }

  // When each part is free, and which slot and which descriptor are so the soonest.
  struct State {
    Int address = LONG_AGO, data = LONG_AGO, intake = LONG_AGO, slot = 0, descriptor = 0;
  };

  // Half of a search is spent here, so it works on copies that can stay in registers.
  template <bool writing, bool is_plain>
  [[gnu::flatten, gnu::noinline]] Timing time(const Transfer& transfer, Int offered) {
    using Bytes = Span<is_plain>;
    const ChannelRules rules = rules_;
    State free = free_;
    Int *slots = slots_.data(), *descriptors = descriptors_.data();
    Int first_beat = 0, moved_beats = 0, bursts = 0, lines = 0;

    auto burst = [&](Int beats) {
      Int wanted = writing ? std::max(free.address, free.intake) : free.address;
      Int address = std::max(wanted, slots[free.slot]);
      free.address = address + rules.interval;
      Int ready =
          writing ? std::max(address + 1, wanted + rules.pipeline) : address + rules.latency;
      free.data = std::max(ready, free.data);
      if (!bursts++) first_beat = free.data;
      free.data += beats;
      moved_beats += beats;
      slots[free.slot] = writing ? free.data + rules.latency : free.data;
      if (++free.slot == rules.outstanding_bursts) free.slot = 0;
      Int taken = std::max(wanted + beats, free.data - (rules.pipeline + rules.buffer_beats));
      if (writing) free.intake = taken + rules.burst_gap;
    };

    auto descriptor = [&](Int flushed, Int start, Int size_bytes, const Bytes& words) {
      if (!is_plain && !writing) flushed = std::max(flushed, descriptors[free.descriptor]);
      if (!is_plain) free.address = std::max(free.address, flushed + rules.pipeline);
      Int all_beats = words.touched(start);
      Int into = is_plain ? start & (rules.boundary_bytes - 1) : start % rules.boundary_bytes;
      if (all_beats <= rules.burst_beats && into <= rules.boundary_bytes - size_bytes) {
        burst(all_beats);
      } else {
        Int room_bytes = rules.boundary_bytes - into;
        all_beats = 0;
        for (Int sent = 0; sent < size_bytes;
             sent += room_bytes, room_bytes = rules.boundary_bytes) {
          Int beats =
              pieces(words.head_bytes(start + sent) + std::min(room_bytes, size_bytes - sent),
                     rules.bus_bytes);
          for (all_beats += beats; beats > 0; beats -= rules.burst_beats)
            burst(std::min(beats, rules.burst_beats));
        }
      }
      if (writing) {
        free.intake += rules.gap;
        return;
      }
      free.data += (words.head_bytes(start) != 0) & (all_beats == words.least) ? rules.realign : 0;
      if (!is_plain) descriptors[free.descriptor] = free.data + rules.pipeline;
      if (!is_plain && ++free.descriptor == rules.read_descriptors) free.descriptor = 0;
      free.data += rules.gap;
    };

    // Where lines are flushed, a run is cut into pieces, and each waits only for its own.
    const Int run_bytes = transfer.run_bytes, piece_bytes = rules.piece_bytes;
    const Int last_bytes =
        !is_plain && rules.per_line ? (run_bytes - 1) % piece_bytes + 1 : run_bytes;
    const Bytes run_lines(run_bytes, rules.line_bytes), last_words(last_bytes, rules.bus_bytes);
    offered -= lag_cycles_;
    if (is_plain) free.address = std::max(free.address, offered + rules.pipeline);
    transfer.each_run([&](Int start) {
      Int sent = 0;
      for (; !is_plain && sent + last_bytes < run_bytes; sent += piece_bytes) {
        Int flushed_lines = lines + Bytes(sent + piece_bytes, rules.line_bytes).touched(start);
        descriptor(offered + flushed_lines * rules.per_line, start + sent, piece_bytes,
                   Bytes(piece_bytes, rules.bus_bytes));
      }
      lines += run_lines.touched(start);
      descriptor(is_plain ? offered : offered + lines * rules.per_line, start + sent, last_bytes,
                 last_words);
    });
    free_ = free;
    Int data_end =
        writing ? free.data : slots[(free.slot ? free.slot : rules.outstanding_bursts) - 1];
    Int done = free.data + rules.pipeline + (writing ? rules.latency - 1 : -rules.gap);
    return {first_beat + lag_cycles_,
            data_end + lag_cycles_,
            done + lag_cycles_,
            lines * rules.line_bytes,
            moved_beats,
            bursts};
  }

  const ChannelRules& rules_;
  State free_;
  Shape slots_, descriptors_;  // when each is free
  Int lag_cycles_ = 0;         // its own times leave out those by which it was postponed
};
