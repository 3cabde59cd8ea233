// Synthesizer (Tay et al., 2021): scores that compare no tokens. They come from the query's token and the key's
// position (dense), or from the two positions alone (random). It costs N², and the random form N² weights too.
// Scores that are a product run as queries and keys, and the others as a rule that looks them up.
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

using Form = SynthesizerOptions::Form;

// Kernels work on many queries at once, so a rule reads fastest from a table whose last dimension is the queries.
// This is (batch, head, query, column) turned so, with its strides and its last query, which in decoding serves for
// all.
std::array<Tensor, 2> by_columns(const Tensor& table) {
  const Tensor turned = table.mT().contiguous();
  return {turned, cat({strides_of(turned), tensor({table.size(2) - 1}, table.device())})};
}
Expr place_in(const Expr& sizes, const Expr& batch, const Expr& head, const Expr& query, const Expr& column) {
  return start_of(sizes, batch, head, column) + minimum(query, sizes[3]);
}

// Pair (i, j) adds a[i, j / width] b[i, j % width], where b is that wide.
Score products_of(const Tensor& a, const Tensor& b) {
  static const Score products = score(
      [](Expr s, Expr batch, Expr head, Expr i, Expr j, Expr a, Expr in_a, Expr b, Expr in_b, Expr width) {
        return s + a[place_in(in_a, batch, head, i, j / width[0])] * b[place_in(in_b, batch, head, i, j % width[0])];
      },
      {tensor({1.0}), tensor({0}), tensor({1.0}), tensor({0}), tensor({0})});
  const auto [left, in_left] = by_columns(a);
  const auto [right, in_right] = by_columns(b);
  return products.with({left, in_left, right, in_right, tensor({b.size(3)}, b.device())});
}

Score plus(const Tensor& table) {
  static const Score sum = score([](Expr s, Expr batch, Expr head, Expr i, Expr j, Expr table,
                                    Expr sizes) { return s + table[place_in(sizes, batch, head, i, j)]; },
                                 {tensor({1.0}), tensor({0})});
  return sum.with(by_columns(table));
}

class Synthesizer : public Mechanism {
 public:
  Synthesizer(const Sizes& sizes, const SynthesizerOptions& options)
      : options_(options), heads_(sizes.heads), side_(static_cast<int64_t>(std::ceil(std::sqrt(options.max_length)))) {
    const auto table = [&](const char* name, int64_t heads, int64_t width, double deviation) {
      const Tensor values = nn::init::normal({1, heads, options.max_length, width}, 0, deviation);
      return options.frozen ? add_buffer(name, values) : add(name, values);
    };
    if (options.form == Form::random) {
      of_queries_ = table("scores", sizes.heads, options.max_length, 1);
    } else if (options.form == Form::factorized_random) {
      of_queries_ = table("left", sizes.heads, at_least(1, "the rank", options.rank), std::pow(options.rank, -0.25));
      of_keys_ = table("right", sizes.kv_heads, options.rank, std::pow(options.rank, -0.25));
    } else if (options.form == Form::dense) {
      hidden_ = add("hidden", nn::Linear(sizes.width, sizes.width));
      of_keys_ = table("keys", sizes.kv_heads, sizes.head_width + 1, std::pow(sizes.head_width, -0.5));  // with a bias
    } else {
      hidden_ = add("hidden", nn::Linear(sizes.width, sizes.heads * 2 * side_));
    }
    if (options.mixed) shares_ = add("shares", zeros({2, sizes.heads, 1, 1}));
  }

 private:
  Tensor mix(const Inputs& in) const override {
    check_length("Synthesizer", in, options_.max_length);
    if (in.past > 0 && in.length() > 1) return in_pieces(in, 1);
    Options options =
        in.past == 0 ? in.options() : Options{.dropout = in.dropout, .key_lengths = in.before().flatten() + 1};
    options.scale = 1;
    const Tensor v = with_earlier(in, "values", in.v);
    const Tensor share = options_.mixed ? softmax(shares_, 0) : ones({2}, v.options());
    const Tensor own = options_.form == Form::dense ? pad(relu(of_tokens(in)), {0, 1}, {.value = 1}) : of_tokens(in);

    std::vector<Tensor> q;
    std::vector<Tensor> k;
    if (options_.mixed) {
      q.push_back(in.q * share[1] / std::sqrt(static_cast<double>(in.q.size(3))));
      k.push_back(with_earlier(in, "keys", in.k));
    }
    if (of_keys_.defined()) {
      q.push_back((own * share[0]).expand(own.shape().with(0, v.size(0))));
      k.push_back(of_keys_.narrow(2, 0, v.size(2)).expand(v.shape().with(3, of_keys_.size(3))));
    } else if (options_.form == Form::random) {
      options.score = plus(own.narrow(3, 0, v.size(2)) * share[0]);
    } else {
      options.score = products_of(own.narrow(3, 0, side_) * share[0], own.narrow(3, side_, side_));
    }
    if (q.empty()) {
      q.push_back(zeros({v.size(0), heads_, in.length(), 1}, v.options()));
      k.push_back(zeros(v.shape().with(3, 1), v.options()));
    }
    return attend(cat(q, -1).to(v.dtype()), cat(k, -1).to(v.dtype()), v, options).output;
  }

  // What each query brings, from its token or from its position: (batch or 1, heads, length, width).
  Tensor of_tokens(const Inputs& in) const {
    if (hidden_) return (*hidden_)(in.x).unflatten(2, {heads_, -1}).transpose(1, 2);
    if (!in.offsets.defined()) return of_queries_.narrow(2, in.past, in.length());
    return take_rows(of_queries_.expand(of_queries_.shape().with(0, in.v.size(0))), in.positions());
  }

  Tensor with_earlier(const Inputs& in, const char* name, const Tensor& rows) const {
    if (in.past > 0) return in.memory->put(name, rows, in.before(), in.past + 1).slice(2, 0, options_.max_length);
    if (in.memory != nullptr) in.memory->write(name, rows, 0);
    return rows;
  }

  SynthesizerOptions options_;
  int64_t heads_, side_;
  std::optional<nn::Linear> hidden_;
  nn::Parameter of_queries_, of_keys_, shares_;
};

}  // namespace

Variant synthesizer(const SynthesizerOptions& options) {
  at_least(1, "max_length", options.max_length);
  require(!options.frozen || options.form == Form::random || options.form == Form::factorized_random,
          "Synthesizer: only the random forms can be frozen");
  return Variant::of<Synthesizer>({.name = "Synthesizer", .queries = options.mixed, .keys = options.mixed}, options);
}

}  // namespace heddle::attention
