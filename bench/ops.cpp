// The table of ops, in the order of parity_ops.py.
#include "ops.h"

namespace bench {
namespace {

// Of several overloads, the one that gives a tensor.
template <class... Args>
void add_function(const std::string& name, Tensor (*function)(Args...)) {
  add(name, function);
}

// The layer's result, and then its buffers.
template <class Layer, class... Inputs>
Tensors run(const Layer& layer, const Weights& weights, const Inputs&... inputs) {
  StateDict state;
  for (const auto& [name, number] : weights.numbers.items()) {
    state[name] = argument<Tensor>(number).detach();
    if (is_floating(state[name].dtype())) layer.to(state[name].dtype());
  }
  layer.to(device);
  layer.load_state_dict(state);
  layer.train(weights.training);
  for (const auto& [name, weight] : layer.named_parameters()) tensors.at(weights.numbers[name]["tensor"]) = weight;
  Tensors results{layer(inputs...)};
  for (const auto& [name, buffer] : layer.named_buffers()) results.push_back(buffer);
  return results;
}

// What padded places hold is unspecified.
Tensor unpadded(const Tensors& results, X lengths) {
  X y = results[0];
  return lengths.defined() ? y * (arange(y.size(1), device) < lengths.unsqueeze(1)).unsqueeze(2) : y;
}

Tensors leaves(Tensors values) {
  for (Tensor& value : values) value = value.clone().requires_grad_();
  return values;
}

// One step for each round of gradients. A parameter whose gradient is undefined sits that step out.
template <class Optimizer, class Options>
Tensors optimize(const Tensors& start, const Tensors& gradients, const Options& options) {
  Tensors parameters = leaves(start);
  Optimizer optimizer(parameters, options);
  for (size_t i = 0; i < gradients.size(); ++i) {
    parameters[i % start.size()].set_grad(gradients[i]);
    if ((i + 1) % start.size() == 0) optimizer.step();
  }
  for (Tensor& parameter : parameters) parameter = parameter.detach();
  return parameters;
}

template <class Clip>
Tensors clipped(const Tensors& gradients, Clip clip, double limit) {
  Tensors parameters = leaves(gradients);
  for (size_t i = 0; i < gradients.size(); ++i) parameters[i].set_grad(gradients[i]);
  clip(parameters, limit);
  for (Tensor& parameter : parameters) parameter = parameter.grad();
  return parameters;
}

Tensor factors(const optim::Schedule& schedule, Int steps) {
  std::vector<double> values(steps);
  for (Int step = 0; step < steps; ++step) values[step] = schedule(step);
  return tensor(values);
}

Tensor attend(X q, X k, X v, bool causal, std::optional<double> scale, X starts, X lengths, X query_lengths, X window,
              X slopes) {
  attention::Options options{.scale = scale, .key_starts = starts, .key_lengths = lengths};
  options.query_lengths = query_lengths;
  if (causal) options.pattern = attention::causal();
  const auto near = [](Expr, Expr i, Expr j, Expr window) { return abs(i - j) <= window[0]; };
  if (window.defined()) options.pattern = options.pattern & attention::rule(near, {window});
  const auto tilt = [](Expr s, Expr, Expr head, Expr i, Expr j, Expr slopes) { return s - slopes[head] * abs(i - j); };
  if (slopes.defined()) options.score = attention::score(tilt, {slopes});
  return scaled_dot_product_attention(q, k, v, options);
}

// NOLINTBEGIN(bugprone-macro-parentheses,performance-unnecessary-value-param,readability-function-size)
// clang-format off
#define OP(name, parameters, ...) add(name, +[] parameters { return __VA_ARGS__; })
#define FUNCTION(name) add_function(#name, name)
#define OPERATOR(name, symbol) OP(name, (Operand a, Operand b), a symbol b)
#define REDUCTION(name) OP(#name, (X x, Dims dims, bool keep), x.name(dims, keep))
#define POOL (X x, Size2 kernel, Size2 stride, Size2 padding, Size2 dilation, bool ceil_mode, bool count_pad)
#define POOLS(name, Layer)                                                                   \
  OP(#name, POOL, name(x, kernel, {stride, padding, dilation, ceil_mode, count_pad}));       \
  OP(#Layer, POOL, nn::Layer(kernel, {stride, padding, dilation, ceil_mode, count_pad})(x)); \
  FUNCTION(adaptive_##name);                                                                 \
  OP("Adaptive" #Layer, (X x, Size2 size), nn::Adaptive##Layer(size)(x))
#define CONVS(name, Layer)                                                                                          \
  OP(#name, (X x, X weight, X bias, Size2 stride, Size2 padding, Size2 dilation, Int groups),                       \
     name(x, weight, bias, {stride, padding, dilation, groups}));                                                   \
  OP(#Layer, (Weights w, X x, Int in, Int out, Size2 kernel, Size2 stride, Size2 padding, Size2 dilation, Int groups, \
              bool bias), run(nn::Layer(in, out, kernel, {stride, padding, dilation, groups, bias}), w, x))
#define ADAM (Tensors start, Tensors gradients, double lr, double beta1, double beta2, double eps, double decay)
#define TRANSFORMER (Weights w, X x, X memory, X lengths, X memory_lengths, bool causal, Int width, Int heads, \
                     Int hidden, nn::Activation activation, bool norm_first, bool bias)
#define LAYER_OPTIONS {.hidden = hidden, .dropout = 0, .activation = activation, .norm_first = norm_first, .bias = bias}
#define CONTEXT nn::Context{.causal = causal, .lengths = lengths, .memory_lengths = memory_lengths}

void add_elementwise() {
  OP("neg", (X x), -x); OP("not", (X x), ~x);
  FUNCTION(abs); FUNCTION(sign); FUNCTION(floor); FUNCTION(ceil); FUNCTION(round); FUNCTION(square); FUNCTION(sqrt);
  FUNCTION(rsqrt); FUNCTION(reciprocal); FUNCTION(exp); FUNCTION(expm1); FUNCTION(log); FUNCTION(log1p);
  FUNCTION(log2); FUNCTION(log10); FUNCTION(sin); FUNCTION(cos); FUNCTION(tan); FUNCTION(tanh); FUNCTION(erf);
  FUNCTION(isnan); FUNCTION(isinf); FUNCTION(isfinite);
  FUNCTION(relu); FUNCTION(leaky_relu); FUNCTION(elu); FUNCTION(gelu); FUNCTION(sigmoid); FUNCTION(logsigmoid);
  FUNCTION(silu); FUNCTION(softplus); FUNCTION(dropout);
  OPERATOR("add", +); OPERATOR("sub", -); OPERATOR("mul", *); OPERATOR("truediv", /); OPERATOR("mod", %);
  OPERATOR("eq", ==); OPERATOR("ne", !=); OPERATOR("lt", <); OPERATOR("le", <=); OPERATOR("gt", >); OPERATOR("ge", >=);
  OP("and", (X a, X b), a & b); OP("or", (X a, X b), a | b); OP("xor", (X a, X b), a ^ b);
  FUNCTION(floor_divide); FUNCTION(pow); FUNCTION(minimum); FUNCTION(maximum); FUNCTION(where); FUNCTION(masked_fill);
  FUNCTION(clamp); FUNCTION(clamp_min); FUNCTION(clamp_max); FUNCTION(lerp); FUNCTION(tril); FUNCTION(triu);
  OP("equal", (X a, X b), tensor(equal(a, b)));
  OP("allclose", (X a, X b, double rtol, double atol), tensor(allclose(a, b, rtol, atol)));
  OP("to", (X x, DType dtype), x.to(dtype));
}

void add_shapes() {
  OP("clone", (X x), x.clone()); OP("contiguous", (X x), x.contiguous()); OP("mT", (X x), x.mT());
  OP("reshape", (X x, Shape shape), x.reshape(shape));
  OP("flatten", (X x, Int first, Int last), x.flatten(first, last));
  OP("unflatten", (X x, Int dim, Shape sizes), x.unflatten(dim, sizes));
  OP("squeeze", (X x, std::optional<Int> dim), dim ? x.squeeze(*dim) : x.squeeze());
  OP("unsqueeze", (X x, Int dim), x.unsqueeze(dim));
  OP("permute", (X x, Dims order), x.permute(order));
  OP("transpose", (X x, Int a, Int b), x.transpose(a, b));
  OP("expand", (X x, Shape shape), x.expand(shape));
  OP("slice", (X x, Int dim, Int start, Int end, Int step), x.slice(dim, start, end, step));
  OP("narrow", (X x, Int dim, Int start, Int length), x.narrow(dim, start, length));
  OP("select", (X x, Int dim, Int index), x.select(dim, index));
  OP("assign", (X x, Operand value), [&] {
    Tensor copy = x.detach().clone();
    value.tensor != nullptr ? copy.assign(value.tensor->detach()) : copy.assign(value.scalar);
    return copy;
  }());
  OP("cat", (Tensors parts, Int dim), cat(parts, dim)); OP("stack", (Tensors parts, Int dim), stack(parts, dim));
  OP("split", (X x, Int size, Int dim), split(x, size, dim));
  OP("split_with_sizes", (X x, std::vector<Int> sizes, Int dim), split(x, sizes, dim));
  OP("pad", (X x, std::vector<Int> amounts, PadMode mode, Scalar value), pad(x, amounts, {mode, value}));
  add("chunk", chunk); add("unbind", unbind); add("sort", heddle::sort); add("topk", topk);
  FUNCTION(repeat); FUNCTION(repeat_interleave); FUNCTION(roll); FUNCTION(flip); FUNCTION(argsort);
  FUNCTION(gather); FUNCTION(scatter_add); FUNCTION(index_select); FUNCTION(index_add); FUNCTION(one_hot);
  OP("embedding", (X indices, X table, std::optional<Int> padding), embedding(indices, table, padding));
  OP("index", (X x, X indices), x[indices]);

  OP("full", (Shape shape, Scalar value, DType dtype), full(shape, value, {dtype, device}));
  FUNCTION(full_like); FUNCTION(zeros_like); FUNCTION(ones_like);
  OP("arange", (Scalar start, Scalar end, Scalar step), arange(start, end, step, device));
  OP("linspace", (double start, double end, Int steps, DType dtype), linspace(start, end, steps, {dtype, device}));
  OP("eye", (Int n, DType dtype), eye(n, {dtype, device}));
  OP("rand", (Shape shape, DType dtype), floor(rand(shape, {dtype, device})));
  OP("randn", (Shape shape, DType dtype), 0 * randn(shape, {dtype, device}));
  OP("randint", (Int low, Int high, Shape shape), clamp_max(randint(low, high, shape, device), low));
  OP("randperm", (Int n), heddle::sort(randperm(n, device)).values);
  OP("multinomial", (X weights, Int count, bool again), gather(weights, -1, multinomial(weights, count, again)) > 0);
}

void add_sums() {
  REDUCTION(sum); REDUCTION(mean); REDUCTION(prod); REDUCTION(amax); REDUCTION(amin); REDUCTION(any); REDUCTION(all);
  OP("var", (X x, Dims dims, bool unbiased, bool keep), x.var(dims, unbiased, keep));
  OP("std", (X x, Dims dims, bool unbiased, bool keep), x.std(dims, unbiased, keep));
  OP("norm", (X x, double p, Dims dims, bool keep), x.norm(p, dims, keep));
  OP("max", (X x, Int dim, bool keep), x.max(dim, keep)); OP("min", (X x, Int dim, bool keep), x.min(dim, keep));
  FUNCTION(argmax); FUNCTION(argmin); FUNCTION(logsumexp); FUNCTION(cumsum); FUNCTION(sum_to);
  FUNCTION(softmax); FUNCTION(log_softmax); FUNCTION(matmul); FUNCTION(linear); FUNCTION(attend);
  FUNCTION(layer_norm); FUNCTION(rms_norm); FUNCTION(normalize);
  OP("batch_norm", (X x, X mean, X var, X weight, X bias, bool training, double momentum, double eps), [&] {
    Tensors all{{}, mean.defined() ? mean.clone() : mean, var.defined() ? var.clone() : var};
    all[0] = batch_norm(x, all[1], all[2], weight, bias, training, momentum, eps);
    return mean.defined() ? all : Tensors{all[0]};
  }());
  CONVS(conv1d, Conv1d); CONVS(conv2d, Conv2d);
  POOLS(max_pool1d, MaxPool1d); POOLS(max_pool2d, MaxPool2d); POOLS(avg_pool1d, AvgPool1d); POOLS(avg_pool2d, AvgPool2d);

  OP("cross_entropy", (X x, X targets, X weight, Int ignored, Reduction reduction, double smoothing),
     cross_entropy(x, targets, {weight, ignored, reduction, smoothing}));
  OP("nll_loss", (X x, X targets, X weight, Int ignored, Reduction reduction),
     nll_loss(x, targets, {weight, ignored, reduction}));
  OP("mse_loss", (X x, X y, Reduction reduction), mse_loss(x, y, {reduction}));
  OP("l1_loss", (X x, X y, Reduction reduction), l1_loss(x, y, {reduction}));
  OP("kl_div", (X x, X y, Reduction reduction, bool log_target), kl_div(x, y, {reduction, log_target}));
  OP("binary_cross_entropy_with_logits", (X x, X y, X weight, Reduction reduction, X positive),
     binary_cross_entropy_with_logits(x, y, {weight, reduction, positive}));
}

void add_layers() {
  OP("Identity", (X x), nn::Identity()(x)); OP("ReLU", (X x), nn::ReLU()(x)); OP("SiLU", (X x), nn::SiLU()(x));
  OP("Sigmoid", (X x), nn::Sigmoid()(x)); OP("Tanh", (X x), nn::Tanh()(x)); OP("Softplus", (X x), nn::Softplus()(x));
  OP("LeakyReLU", (X x), nn::LeakyReLU()(x)); OP("ELU", (X x), nn::ELU()(x)); OP("GELU", (X x), nn::GELU()(x));
  OP("Flatten", (X x), nn::Flatten()(x));
  OP("Softmax", (X x, Int dim), nn::Softmax(dim)(x)); OP("LogSoftmax", (X x, Int dim), nn::LogSoftmax(dim)(x));
  OP("Dropout", (Weights w, X x, double p), run(nn::Dropout(p), w, x));
  OP("Linear", (Weights w, X x, Int in, Int out, bool bias), run(nn::Linear(in, out, {bias}), w, x));
  OP("Sequential", (Weights w, X x, Int width),
     run(nn::Sequential(nn::Linear(width, 5), nn::Tanh(), nn::Linear(5, 3)), w, x));
  OP("Embedding", (Weights w, X x, Int count, Int width, std::optional<Int> padding),
     run(nn::Embedding(count, width, {padding}), w, x));
  OP("LayerNorm", (Weights w, X x, Shape shape, double eps, bool affine, bool bias),
     run(nn::LayerNorm(shape, {eps, affine, bias}), w, x));
  OP("RMSNorm", (Weights w, X x, Int width, double eps), run(nn::RMSNorm(width, eps), w, x));
  for (const char* name : {"BatchNorm1d", "BatchNorm2d"}) {
    OP(name, (Weights w, X x, Int channels, double eps, double momentum, bool affine, bool track),
       run(nn::BatchNorm(channels, {eps, momentum, affine, track}), w, x));
  }
  OP("MultiheadAttention", (Weights w, X x, X k, X v, X lengths, X memory_lengths, bool causal, Int width, Int heads,
                            bool bias), [&] {
    const nn::MultiheadAttention layer(width, heads, {.bias = bias});
    return unpadded(k.defined() ? run(layer, w, x, k, v.defined() ? v : k, CONTEXT) : run(layer, w, x, CONTEXT), lengths);
  }());
  OP("TransformerEncoderLayer", TRANSFORMER,
     (void(memory), unpadded(run(nn::TransformerEncoderLayer(width, heads, LAYER_OPTIONS), w, x, CONTEXT), lengths)));
  OP("TransformerDecoderLayer", TRANSFORMER,
     unpadded(run(nn::TransformerDecoderLayer(width, heads, LAYER_OPTIONS), w, x, memory, CONTEXT), lengths));
  OP("Transformer", TRANSFORMER,
     unpadded(run(nn::Transformer(width, heads, 2, 1, {LAYER_OPTIONS}), w, memory, x, CONTEXT), lengths));

  OP("SGD", (Tensors start, Tensors gradients, double lr, double momentum, double dampening, double decay, bool nesterov),
     optimize<optim::SGD>(start, gradients, optim::SGDOptions{lr, momentum, dampening, decay, nesterov}));
  OP("Adam", ADAM, optimize<optim::Adam>(start, gradients, optim::AdamOptions{lr, {beta1, beta2}, eps, decay}));
  OP("AdamW", ADAM, optimize<optim::AdamW>(start, gradients, optim::AdamWOptions{lr, {beta1, beta2}, eps, decay}));
  OP("clip_grad_norm", (Tensors gradients, double limit), clipped(gradients, optim::clip_grad_norm, limit));
  OP("clip_grad_value", (Tensors gradients, double limit), clipped(gradients, optim::clip_grad_value, limit));
  OP("step_decay", (Int steps, Int period, double gamma), factors(optim::step_decay(period, gamma), steps));
  OP("cosine_decay", (Int steps, double final), factors(optim::cosine_decay(steps, {.final = final}), steps));
  OP("linear_decay", (Int steps, double final), factors(optim::linear_decay(steps, {.final = final}), steps));
}
// clang-format on
// NOLINTEND(bugprone-macro-parentheses,performance-unnecessary-value-param,readability-function-size)

}  // namespace

void add_ops() {
  for (const auto add_some : {add_elementwise, add_shapes, add_sums, add_layers}) add_some();
}

}  // namespace bench
