// Transfers on their way through a flat DRAM: the rules of accel/machine/dma.py and arbiter.py.
#pragma once

#include <cmath>
#include <limits>

#include "agenda.h"

constexpr double EPSILON_CYCLES = 1e-6, NEVER = std::numeric_limits<double>::infinity();

// A channel's transfers, and the progress of the one at their head.
struct Flow {
  Channel channel;
  std::deque<Task*> waiting{};
  Timing timing{};
  double remaining_cycles = 0, bytes_per_cycle = 0, speed = 1;

  void postpone(Int cycles) {
    channel.postpone(cycles);
    timing.data_end += cycles;
    timing.done += cycles;
  }
};

class Dram {
 public:
  // It gives up, with `TooLong`, after `most_bursts`.
  Dram(Agenda& agenda, double bytes_per_cycle, bool is_contended, Int most_bursts)
      : agenda_(agenda),
        bytes_per_cycle_(bytes_per_cycle),
        is_contended_(is_contended),
        bursts_left_(most_bursts) {}

  void offer(Flow& flow, Task& task) {
    if (!is_contended_) return agenda_.end_at(time_alone(flow, task).done, task);
    flow.waiting.push_back(&task);
    if (flow.waiting.size() == 1) stream_next(flow);
  }

  void handle(const Event& event) {
    if (event.starting) return update(event.starting);
    if (event.alarm != alarm_) return;
    alarm_cycle_ = -1;
    update(nullptr);
  }

 private:
  static Int whole_cycles(double cycles) {
    cycles = within_limit(cycles) - EPSILON_CYCLES;
    Int whole = Int(cycles);  // std::ceil is a call, on the oldest processors
    return whole + (whole < cycles);
  }

  const Timing& time_alone(Flow& flow, const Task& task) {
    const Timing& timing = flow.timing = flow.channel.time(task.transfer, task.offered);
    if ((bursts_left_ -= timing.bursts) < 0) throw TooLong();
    within_limit(timing.done);
    double least_cycles = timing.dram_bytes / bytes_per_cycle_;
    Int cycles = timing.data_end - timing.first_beat;
    if (least_cycles > cycles) flow.postpone(whole_cycles(least_cycles) - cycles);
    return timing;
  }

  void stream_next(Flow& flow) {
    const Timing& timing = time_alone(flow, *flow.waiting.front());
    flow.remaining_cycles = double(timing.data_end - timing.first_beat);
    flow.bytes_per_cycle = timing.dram_bytes / flow.remaining_cycles;
    flow.speed = 1;
    if (timing.first_beat != agenda_.now)
      agenda_.start_at(timing.first_beat, flow);
    else if (is_updating_)
      flows_.push_back(&flow);
    else
      update(&flow);
  }

  void update(Flow* arriving) {
    if (agenda_.now != updated_) advance();
    if (arriving) flows_.push_back(arriving);
    // Of the flows that start in one cycle, the last divides for all.
    if (flows_.empty() || agenda_.starts_flow_next()) return;
    Int cycle = agenda_.now + std::max<Int>(1, whole_cycles(divide()));
    if (cycle != alarm_cycle_) agenda_.wake_at(alarm_cycle_ = cycle, ++alarm_);
  }

  void advance() {
    Int elapsed_cycles = agenda_.now - updated_;
    updated_ = agenda_.now;
    auto by_core = [](Flow* one, Flow* other) {
      return one->waiting[0]->core < other->waiting[0]->core;
    };
    size_t going = 0;
    ended_.clear();
    for (Flow* flow : flows_) {
      if ((flow->remaining_cycles -= elapsed_cycles * flow->speed) > EPSILON_CYCLES)
        flows_[going++] = flow;
      else
        ended_.insert(std::upper_bound(ended_.begin(), ended_.end(), flow, by_core), flow);
    }
    flows_.resize(going);
    is_updating_ = true;
    for (Flow* flow : ended_) {
      flow->postpone(agenda_.now - flow->timing.data_end);
      agenda_.end_at(flow->timing.done, *flow->waiting.front());
      flow->waiting.pop_front();
      if (!flow->waiting.empty()) stream_next(*flow);
    }
    is_updating_ = false;
  }

  // Set every flow's speed. Gives the time until the first one ends.
  double divide() {
    double fair = fair_share(), soonest = NEVER;
    for (Flow* flow : flows_) {
      bool is_slowed = flow->bytes_per_cycle > fair;
      flow->speed = is_slowed ? fair / flow->bytes_per_cycle : 1;
      soonest = std::min(soonest,
                         is_slowed ? flow->remaining_cycles / flow->speed : flow->remaining_cycles);
    }
    return soonest;
  }

  double fair_share() {
    double left = bytes_per_cycle_, wanted = 0;
    for (Flow* flow : flows_) wanted += flow->bytes_per_cycle;
    if (wanted <= left) return NEVER;
    demands_.clear();
    for (Flow* flow : flows_) demands_.push_back(flow->bytes_per_cycle);
    std::sort(demands_.begin(), demands_.end());
    Int unserved = demands_.size();
    for (double demand : demands_) {
      if (demand > left / unserved) return left / unserved;
      left -= demand;
      --unserved;
    }
    return NEVER;
  }

  Agenda& agenda_;
  double bytes_per_cycle_;
  bool is_contended_, is_updating_ = false;
  Int bursts_left_, updated_ = 0, alarm_cycle_ = -1;
  unsigned alarm_ = 0;  // earlier ones have no effect
  std::vector<Flow*> flows_, ended_;
  std::vector<double> demands_;
};
