// For attention_check.py: runs three variants on the tensors of one file, and saves their results in another.
// Usage: heddle-attention-outputs IN OUT
#include <heddle/heddle.h>

int main(int argc, char** argv) {
  using namespace heddle;
  if (argc != 3) return 2;
  StateDict in = load_safetensors(argv[1]).tensors;
  StateDict out;
  const auto keep = [&](const std::string& name, const Tensor& y, const Tensor& x) {
    out[name] = y;
    out[name + "_gradient"] = grad(square(y).sum(), {x})[0];
  };

  const nn::MultiheadAttention layer(64, 4, {.attention = attention::longformer({32, 1, {0, 70, 140, 200}})});
  layer.load_state_dict(in, {.strict = false});
  keep("longformer", layer(in["x"].requires_grad_(), {.lengths = in["lengths"]}), in["x"]);

  const auto capped = [](Expr s, Expr, Expr head, Expr i, Expr j, Expr offsets) {
    return 5 * tanh(s / 5) + offsets[head * 17 + clamp(i - j, -8, 8) + 8];
  };
  const attention::Options flex{attention::local(100) & attention::causal(), attention::score(capped, {in["offsets"]})};
  out["flex"] = attention::attend(in["q"], in["k"], in["v"], flex).output;

  const auto linear = attention::linear_attention()({64, 4, 4, 16});
  for (const bool causal : {false, true})
    keep(causal ? "causal_linear" : "linear", (*linear)({{}, in["q"], in["k"].requires_grad_(), in["v"], causal}, {}),
         in["k"]);
  save_safetensors(argv[2], out);
}
