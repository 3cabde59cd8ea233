// The cache compares and never hashes: a loop finds its plan at the front, and other plans differ early, in the
// number or the sizes of their buffers.
#include <heddle/backends/plan/cache.h>
#include <heddle/backends/plan/describe.h>
#include <heddle/backends/profile.h>

#include <cstdio>

namespace heddle::plan {
namespace {

constexpr size_t kMaxPlans = 256;
constexpr size_t kMaxLaunchesKept = 65536;

// Equal programs from two traces of one function count as the same.
bool same_op(const Launch& a, const Launch& b) {
  if (a.name != b.name || a.kind.index() != b.kind.index()) return false;
  return a.program == b.program || (a.program != nullptr && b.program != nullptr && *a.program == *b.program);
}

bool same_launch(const Launch& a, const Launch& b) {
  return same_op(a, b) && a.kind == b.kind && a.first_scalar == b.first_scalar && a.inputs == b.inputs &&
         a.outputs == b.outputs;
}

template <class T, class... Same>
bool all_equal(const std::vector<T>& a, std::span<const T> b, Same... same) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), same...);
}

}  // namespace

Prepared& Cache::find(const Batch& batch) {
  const double start = profile::is_on() ? profile::now() : 0;
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    const bool known = batch.repeats && &entry == &entries_.front();
    return all_equal(entry.buffers, batch.buffers) && (known || all_equal(entry.launches, batch.launches, same_launch));
  });
  const bool hit = found != entries_.end();
  if (hit) {
    ++stats_.hits;
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    count_miss(batch);
    insert(batch);
  }
  if (profile::is_on()) profile::add_plan_search(hit, start);
  Prepared& prepared = *entries_.front().prepared;
  stats_.launches += std::ssize(batch.launches);
  stats_.kernels += std::ssize(prepared.plan.groups);
  return prepared;
}

PlanStats Cache::stats() const {
  PlanStats stats = stats_;
  if (entries_.empty()) return stats;
  const Plan& last = entries_.front().prepared->plan;
  stats.batch_bytes = last.workspace_bytes;
  for (const Buffer& buffer : last.buffers) stats.batch_bytes += buffer.temporary() ? 0 : buffer.bytes;
  return stats;
}

void Cache::count_miss(const Batch& batch) {
  const auto any_has = [&](const auto& same) {
    return std::any_of(entries_.begin(), entries_.end(),
                       [&](const Entry& entry) { return all_equal(entry.launches, batch.launches, same); });
  };
  if (any_has(same_launch))
    ++stats_.new_results;
  else if (any_has(same_op))
    ++stats_.new_shapes;
  else
    ++stats_.new_ops;
}

void Cache::insert(const Batch& batch) {
  Plan plan = make_plan(batch, policy_);
  if (prints_plans()) std::fputs(describe(batch, plan).c_str(), stderr);
  entries_.push_front({{batch.launches.begin(), batch.launches.end()},
                       {batch.buffers.begin(), batch.buffers.end()},
                       prepare_(std::move(plan))});
  launches_kept_ += batch.launches.size();
  for (; entries_.size() > kMaxPlans || launches_kept_ > kMaxLaunchesKept; entries_.pop_back()) {
    launches_kept_ -= entries_.back().launches.size();
  }
  stats_.plans = std::ssize(entries_);
}

}  // namespace heddle::plan
