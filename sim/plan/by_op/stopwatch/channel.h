// When a DMA channel moves a transfer: the rules of accel/cost/bursts.py and transfers.py.
#pragma once

#include <algorithm>

#include "python.h"

constexpr Int LONG_AGO = -(Int(1) << 61);

// A divisor. Most are powers of two, and a shift takes a tenth of a division's time.
struct Size {
  explicit Size(Int bytes) : bytes(bytes) {
    for (int bits = 0; bits < 62; ++bits)
      if (bytes == Int(1) << bits) shift = bits;
  }

  Int bytes;
  int shift = -1;
};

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

// Of one direction.
struct Rules {
  Rules(const Object& hardware, Int latency_cycles, bool writing)
      : Rules(hardware["dma"], hardware["memory"], latency_cycles, writing) {}

  Rules(const Object& dma, const Object& memory, Int latency_cycles, bool writing)
      : writing(writing),
        bus(dma["bus_bytes"].integer()),
        line(memory["line_bytes"].integer()),
        boundary(dma["boundary_bytes"].is_true() ? dma["boundary_bytes"].integer() : -LONG_AGO),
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

  bool writing;
  Size bus, line, boundary;
  Int piece_bytes, burst_beats, buffer_beats, outstanding_bursts, read_descriptors;
  Int latency, per_line, pipeline, interval, gap, burst_gap, realign;  // in cycles
};

struct Timing {
  Int first_beat, data_end, done, dram_bytes, bursts;
};

class Channel {
 public:
  explicit Channel(const Rules& rules)
      : rules_(rules),
        slots_(rules.outstanding_bursts, LONG_AGO),
        descriptors_(rules.read_descriptors, LONG_AGO) {}

  Int flush_cycles(const Transfer& transfer) const {
    Int lines = 0;
    auto count = [&](Int start) {
      lines += touched<false>(rules_.line, start, transfer.run_bytes);
    };
    if (rules_.per_line) transfer.each_run(count);
    return lines * rules_.per_line;
  }

  // As if nothing competed. Its first flush starts at `offered`.
  Timing time(const Transfer& transfer, Int offered) {
    if (std::min({rules_.bus.shift, rules_.line.shift, rules_.boundary.shift}) < 0)
      return rules_.writing ? time<true, false>(transfer, offered)
                            : time<false, false>(transfer, offered);
    return rules_.writing ? time<true, true>(transfer, offered)
                          : time<false, true>(transfer, offered);
  }

  // With all that it has in flight.
  void postpone(Int cycles) { lag_cycles_ += cycles; }

 private:
  // When each part is free, and which slot and descriptor are so the soonest.
  struct State {
    Int address = LONG_AGO, data = LONG_AGO, intake = LONG_AGO, slot = 0, descriptor = 0;
  };

  template <bool by_shift>
  static Int index_of(const Size& size, Int address) {
    return by_shift ? address >> size.shift : address / size.bytes;
  }

  template <bool by_shift>
  static Int touched(const Size& size, Int start, Int size_bytes) {
    return index_of<by_shift>(size, start + size_bytes - 1) - index_of<by_shift>(size, start) + 1;
  }

  // Most of a search is spent here, so it works on copies that can stay in registers.
  template <bool writing, bool by_shift>
  [[gnu::flatten]] Timing time(const Transfer& transfer, Int offered) {
    const Rules rules = rules_;
    State free = free_;
    Int *slots = slots_.data(), *descriptors = descriptors_.data();
    Int first_beat = 0, data_end = 0, bursts = 0, lines = 0, done = 0;

    auto burst = [&](Int beats) {
      Int wanted = writing ? std::max(free.address, free.intake) : free.address;
      Int address = std::max(wanted, slots[free.slot]);
      Int ready =
          writing ? std::max(address + 1, wanted + rules.pipeline) : address + rules.latency;
      free.address = address + rules.interval;
      data_end = free.data = std::max(ready, free.data) + beats;
      if (!bursts++) first_beat = data_end - beats;
      slots[free.slot] = writing ? data_end + rules.latency : data_end;
      if (++free.slot == rules.outstanding_bursts) free.slot = 0;
      if (writing)
        free.intake = std::max(wanted + beats, data_end - rules.pipeline - rules.buffer_beats) +
                      rules.burst_gap;
    };

    auto descriptor = [&](Int flushed, Int start, Int size_bytes) {
      if (!writing) flushed = std::max(flushed, descriptors[free.descriptor]);
      free.address = std::max(free.address, flushed + rules.pipeline);
      Int all_beats = touched<by_shift>(rules.bus, start, size_bytes);
      if (all_beats <= rules.burst_beats &&
          touched<by_shift>(rules.boundary, start, size_bytes) == 1) {
        burst(all_beats);
      } else {
        all_beats = 0;
        for (Int at = start, end = start + size_bytes, until; at < end; at = until) {
          until =
              std::min(end, (index_of<by_shift>(rules.boundary, at) + 1) * rules.boundary.bytes);
          Int beats = touched<by_shift>(rules.bus, at, until - at);
          for (all_beats += beats; beats > 0; beats -= rules.burst_beats)
            burst(std::min(beats, rules.burst_beats));
        }
      }
      if (writing) {
        done = free.data + rules.latency + rules.pipeline - 1;
        free.intake += rules.gap;
        return;
      }
      bool is_askew = index_of<by_shift>(rules.bus, start) * rules.bus.bytes != start;
      free.data +=
          rules.realign * (is_askew & (all_beats == touched<by_shift>(rules.bus, 0, size_bytes)));
      descriptors[free.descriptor] = done = free.data + rules.pipeline;
      if (++free.descriptor == rules.read_descriptors) free.descriptor = 0;
      free.data += rules.gap;
    };

    // Where lines are flushed, a run is cut into pieces, and each waits only for its own.
    const Int run_bytes = transfer.run_bytes;
    offered -= lag_cycles_;
    if (!rules.per_line) {
      transfer.each_run([&](Int start) {
        lines += touched<by_shift>(rules.line, start, run_bytes);
        descriptor(offered, start, run_bytes);
      });
    } else {
      transfer.each_run([&](Int start) {
        for (Int sent = 0, lines_before = lines; sent < run_bytes; sent += rules.piece_bytes) {
          Int own = std::min(rules.piece_bytes, run_bytes - sent);
          lines = lines_before + touched<by_shift>(rules.line, start, sent + own);
          descriptor(offered + lines * rules.per_line, start + sent, own);
        }
      });
    }
    free_ = free;
    return {first_beat + lag_cycles_, data_end + lag_cycles_, done + lag_cycles_,
            lines * rules.line.bytes, bursts};
  }

  const Rules& rules_;
  State free_;
  Shape slots_, descriptors_;  // when each is free
  Int lag_cycles_ = 0;         // its own times leave out those by which it was postponed
};
