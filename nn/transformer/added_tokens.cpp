// The tokens go between any padding on the left and the sequence. With a cache, only the first call has them.
#include <heddle/autograd/elementwise.h>
#include <heddle/autograd/ops/join.h>
#include <heddle/nn/layers/init.h>
#include <heddle/nn/transformer/added_tokens.h>

namespace heddle::nn {

AddedTokens::AddedTokens(int64_t count, int64_t width)
    : Module("AddedTokens" + to_string(Shape{count, width})),
      weight(add("weight", init::normal({count, width}, 0, 0.02))) {}

Tensor AddedTokens::operator()(const Tensor& x, Context context,
                               const std::function<Tensor(const Tensor&, const Context&)>& layers) const {
  const int64_t count = context.added_tokens = weight.size(0);
  if (context.offset() > 0) return layers(x, context);
  Tensor all = cat({weight.to(x.dtype()).expand(x.shape().with(1, count)), x}, 1);
  if (context.starts.defined()) {
    const auto source = [](Expr place, Expr start, Expr count, Expr length) {
      const Expr first =
          minimum(checked(start, start <= length, "the start {} is past the first call's tokens"), length);
      return where(place < first, place + count, where(place < first + count, place - first, place));
    };
    const Tensor index = pointwise("AddedTokens", source, arange(all.size(1), x.device()),
                                   context.starts.reshape({-1, 1, 1}), count, x.size(1));
    all = take_rows(all.unsqueeze(1), index).squeeze(1);
  }
  if (context.lengths.defined()) context.lengths = context.lengths + count;
  return layers(all, context).slice(1, count);
}

}  // namespace heddle::nn
