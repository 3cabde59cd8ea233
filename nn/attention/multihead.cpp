// Project, split into heads, mix, merge, project.
#include <heddle/autograd/ops/join.h>
#include <heddle/nn/attention/multihead.h>
#include <heddle/nn/transformer/positions.h>
#include <heddle/tensor/check.h>

namespace heddle::nn {
namespace {

attention::Sizes checked_sizes(int64_t width, int64_t heads, int64_t kv_heads) {
  require(heads > 0 && width > 0 && width % heads == 0,
          "MultiheadAttention: a width of {} does not divide into {} heads", width, heads);
  require(kv_heads > 0 && heads % kv_heads == 0, "MultiheadAttention: {} heads do not divide into {} groups", heads,
          kv_heads);
  return {width, heads, kv_heads, width / heads};
}

int64_t kv_width(const attention::Sizes& sizes) { return sizes.kv_heads * sizes.head_width; }

void check_sequence(const Tensor& x, int64_t width) {
  require(x.dim() == 3 && x.size(2) == width, "MultiheadAttention: the input {} is not (batch, length, {})", x.shape(),
          width);
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t width, int64_t heads, const AttentionOptions& options)
    : Module("MultiheadAttention" + to_string(Shape{width, heads})),
      sizes_(checked_sizes(width, heads, options.kv_heads != 0 ? options.kv_heads : heads)),
      dropout_(options.dropout),
      rotary_base_(options.rotary_base),
      in_proj_weight(add("in_proj_weight", init::xavier_uniform({width + 2 * kv_width(sizes_), width}))),
      in_proj_bias(options.bias ? add("in_proj_bias", zeros(in_proj_weight.size(0))) : Parameter()),
      out_proj(add("out_proj", Linear(width, width, {.bias = options.bias}))),
      mechanism_(options.attention(sizes_)) {
  if (options.bias) out_proj.bias.assign(0);
  add<Module>("mechanism", *mechanism_);
}

Tensor MultiheadAttention::split_heads(const Tensor& x) const {
  return x.unflatten(2, {x.size(2) / sizes_.head_width, sizes_.head_width}).transpose(1, 2);
}

Tensor MultiheadAttention::mix(attention::Inputs in, const Context& context) const {
  in.dropout = dropout_ > 0 && training() ? dropout_ : 0;
  return out_proj((*mechanism_)(in, context).transpose(1, 2).flatten(2));
}

Tensor MultiheadAttention::operator()(const Tensor& x, const Context& context) const {
  check_sequence(x, sizes_.width);
  const std::vector<Tensor> parts =
      split(linear(x, in_proj_weight, in_proj_bias), {sizes_.width, kv_width(sizes_), kv_width(sizes_)}, 2);
  attention::Inputs in{x, split_heads(parts[0]), split_heads(parts[1]), split_heads(parts[2]), false, 0};
  if (rotary_base_ > 0) {
    for (Tensor* turned : {&in.q, &in.k}) *turned = rotate(*turned, context.offset(), rotary_base_);
  }
  return mix(in, context);
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const Context& context) const {
  for (const Tensor* x : {&query, &key, &value}) check_sequence(*x, sizes_.width);
  // One product serves k and v when they come from one sequence.
  const int64_t narrow = kv_width(sizes_);
  const bool shared = &key.state() == &value.state();
  const std::vector<int64_t> rows =
      shared ? std::vector{sizes_.width, 2 * narrow} : std::vector{sizes_.width, narrow, narrow};
  const std::vector<Tensor> weights = split(in_proj_weight, rows);
  const std::vector<Tensor> biases = in_proj_bias.defined() ? split(in_proj_bias, rows) : std::vector<Tensor>(3);

  StateDict uncached;
  StateDict& kept = context.cache != nullptr ? context.cache->of(*this) : uncached;
  if (kept.empty()) {
    const Tensor keys = linear(key, weights[1], biases[1]);
    const std::vector<Tensor> parts =
        shared ? split(keys, narrow, 2) : std::vector{keys, linear(value, weights[2], biases[2])};
    kept = {{"keys", split_heads(parts[0])}, {"values", split_heads(parts[1])}};
  }
  return mix({query, split_heads(linear(query, weights[0], biases[0])), kept["keys"], kept["values"], true, 0},
             context);
}

}  // namespace heddle::nn
