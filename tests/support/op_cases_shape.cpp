// Op cases: making tensors, views, copies, joining, padding and indexing.
#include <heddle/heddle.h>

#include "support/op_cases.h"

namespace heddle::test {
namespace {

// An op that only moves elements. The result is that for [[1, 2, 3], [4, 5, 6]].
OpCase& mover(OpTable& table, const char* name, const Data& result, Tensor (*op)(const Tensor&)) {
  return table.add(name, [op](In x) { return op(x[0]); })
      .gives({counted({2, 3})}, result)
      .on({noise({4, 3})})
      .with_integers();
}

// The operand gives only a shape, a dtype and a device.
OpCase& maker(OpTable& table, const char* name, Tensor (*op)(const Tensor&)) {
  return table.add(name, [op](In x) { return op(x[0]); }).on({noise({3, 4})}).large({noise({17, 97})}).derivatives(0);
}

using X = const Tensor&;

void add_creation(OpTable& t) {
  const Sample pair{reals({5, 6})};
  maker(t, "full", [](X x) { return full(x.shape(), 7, x.options()); }).gives(pair, reals({7, 7})).with_integers();
  maker(t, "zeros", [](X x) { return zeros(x.shape(), x.options()); }).gives(pair, reals({0, 0}));
  maker(t, "ones", [](X x) { return ones(x.shape(), x.options()); }).gives(pair, reals({1, 1}));
  maker(t, "full_like", [](X x) { return full_like(x, -2.5); }).gives(pair, reals({-2.5, -2.5}));
  maker(t, "zeros_like", zeros_like).gives(pair, reals({0, 0})).with_integers();
  maker(t, "ones_like", ones_like).gives(pair, reals({1, 1})).with_integers();
  maker(t, "arange", [](X x) { return arange(x.numel(), x.device()); }).gives(pair, ints({0, 1}));
  maker(t, "arange, down", [](X x) { return arange(x.numel(), -3, -2, x.device()); }).gives(pair, ints({2, 0, -2}));
  maker(t, "arange, real", [](X x) {
    return arange(0, x.numel(), 0.75, x.device());
  }).gives(pair, reals({0, 0.75, 1.5}));
  maker(t, "linspace", [](X x) { return linspace(-1, 2, x.numel(), x.options()); })
      .gives({counted(5)}, reals({-1, -0.25, 0.5, 1.25, 2}))
      .gives({counted(1)}, reals({-1}));
  maker(t, "eye", [](X x) { return eye(x.size(0), x.options()); })
      .gives(pair, reals({2, 2}, {1, 0, 0, 1}))
      .with_integers();
  maker(t, "rand", rand_like).large({noise({130, 513})}).within(0);
  maker(t, "randn", randn_like);
  maker(t, "randint", [](X x) { return randint(-5, int64_t{1} << 60, x.shape(), x.device()); });
  maker(t, "randperm", [](X x) { return randperm(x.numel(), x.device()); });
  t.add("multinomial", [](In x) { return multinomial(x[0], 2); })
      .gives({reals({0, 1e-9, 1e9})}, ints({2, 1}))
      .on({positive({3, 4})});
  t.add("multinomial, replacement", [](In x) { return multinomial(x[0], 3, true); })
      .gives({reals({2, 2}, {0, 1, 5, 0})}, ints({2, 3}, {1, 1, 1, 0, 0, 0}))
      .on({positive({3, 4})});
}

void add_views(OpTable& t) {
  const Data transposed = reals({3, 2}, {1, 4, 2, 5, 3, 6});
  mover(t, "reshape", counted({3, 2}), [](X x) { return x.reshape({3, x.size(0)}); });
  mover(t, "view", counted({2, 1, 3}), [](X x) { return x.view({-1, 1, 3}); });
  mover(t, "flatten", counted(6), [](X x) { return x.flatten(); }).gives({number(1)}, counted(1));
  mover(t, "flatten, a copy", reals({1, 4, 2, 5, 3, 6}), [](X x) { return x.mT().flatten(); });
  t.add("flatten, a range", [](In x) { return x[0].flatten(1, -2); })
      .gives({counted({1, 2, 3, 1})}, counted({1, 6, 1}))
      .on({noise({2, 3, 2, 2})});
  mover(t, "unflatten", counted({2, 3, 1}), [](X x) { return x.unflatten(1, {-1, 1}); });
  mover(t, "unsqueeze", counted({2, 3, 1}), [](X x) { return x.unsqueeze(-1); });
  mover(t, "squeeze", counted({2, 3}), [](X x) { return x.squeeze(); }).gives({counted({1, 2, 1})}, counted(2));
  mover(t, "squeeze, one", counted({2, 3}), [](X x) {
    return x.squeeze(-1);
  }).gives({counted({1, 2, 1})}, counted({1, 2}));
  mover(t, "transpose", transposed, [](X x) { return x.transpose(0, -1); });
  mover(t, "mT", transposed, [](X x) { return x.mT(); });
  t.add("permute",
        [](In x) {
          return x[0].permute({2, 0, -2});
        })
      .gives({counted({2, 1, 3})}, reals({3, 2, 1}, transposed.values))
      .on({noise({2, 3, 4})})
      .large({noise({7, 17, 97})});
  t.add("expand",
        [](In x) {
          return x[0].expand({2, -1, 2});
        })
      .gives({counted({2, 1})}, reals({2, 2, 2}, {1, 1, 2, 2, 1, 1, 2, 2}))
      .on({noise({3, 1})})
      .with_integers();
  mover(t, "slice", reals({2, 2}, {2, 3, 5, 6}), [](X x) { return x.slice(1, -2); });
  mover(t, "slice, step", reals({2, 2}, {1, 3, 4, 6}), [](X x) {
    return x.slice(-1, -9, 9, 2);
  }).large({noise({130, 513})});
  mover(t, "slice, nothing", counted({2, 0}), [](X x) { return x.slice(1, 2, 1); });
  mover(t, "narrow", reals({2, 1}, {2, 5}), [](X x) { return x.narrow(1, -2, 1); });
  mover(t, "select", reals({3, 6}), [](X x) { return x.select(1, -1); });
  mover(t, "[number]", reals({4, 5, 6}), [](X x) { return x[1]; }).needs_elements();
}

void add_copies(OpTable& t) {
  mover(t, "clone", counted({2, 3}), [](X x) { return x.clone(); });
  mover(t, "detach", counted({2, 3}), [](X x) { return x.detach(); }).derivatives(0);
  mover(t, "contiguous", reals({3, 2}, {1, 4, 2, 5, 3, 6}), [](X x) { return x.mT().contiguous(); })
      .large({noise({130, 513})})
      .large({noise({3, 17, 7, 9})});
  const auto to_region = [](In x) {
    Tensor y = x[0].clone();
    y.slice(1, 0, INT64_MAX, 2).assign(x[1]);
    y.select(1, 1).assign(9);
    return y;
  };
  t.add("assign, regions", to_region)
      .gives({counted({2, 3}), reals({7, 8})}, reals({2, 3}, {7, 9, 8, 7, 9, 8}))
      .on({noise({3, 4}), noise({3, 1})})
      .large({noise({260, 513}), noise({257})})
      .with_integers()
      .derivatives(0);
  const auto shift_right = [](X x) {
    Tensor y = x.clone();
    y.slice(1, 1).assign(y.slice(1, 0, -1));
    return y;
  };
  mover(t, "assign, overlapping", reals({2, 3}, {1, 1, 2, 4, 4, 5}), shift_right)
      .large({noise({130, 513})})
      .derivatives(0);
}

void add_joins(OpTable& t) {
  t.add("cat", [](In x) { return cat(x); })
      .gives({reals({1, 2}), counted(0), ints({3})}, counted(3))
      .on({noise({2, 3}), noise({2, 3})})
      .on({noise({2, 3}), noise({1, 3}), noise({4, 3})})
      .with_integers();
  t.add("cat, dimension 1",
        [](In x) {
          return cat({x[0], x[1], x[0]}, 1);
        })
      .gives({counted({2, 1}), reals({2, 1}, {7, 8})}, reals({2, 3}, {1, 7, 1, 2, 8, 2}))
      .on({noise({2, 3, 2, 2}), noise({2, 1, 2, 2})})
      .large({noise({130, 513}), noise({130, 7})});
  t.add("stack", [](In x) { return stack(x, -1); })
      .gives({reals({1, 3}), reals({2, 4})}, counted({2, 2}))
      .on({noise({2, 3}), noise({2, 3})})
      .on({noise({}), noise({})});
  mover(t, "split", reals({2, 1}, {3, 6}), [](X x) { return split(x, 2, 1).back(); });
  mover(t, "split, sizes", reals({2, 2}, {2, 3, 20, 24}), [](X x) {
    const std::vector<Tensor> parts = split(x, {1, 0, 2}, -1);
    return parts[0] * parts[2];
  });
  mover(t, "chunk", reals({2, 2}, {1, 2, 4, 5}), [](X x) { return chunk(x, 2, 1).front(); });
  mover(t, "unbind", reals({3, 2}, {1, 4, 2, 5, 3, 6}), [](X x) { return stack(unbind(x, 1)); });
  mover(t, "repeat", reals({1, 2, 6}, {1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6}), [](X x) { return repeat(x, {1, 1, 2}); });
  mover(t, "repeat_interleave", reals({2, 6}, {1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6}),
        [](X x) { return repeat_interleave(x, 2, 1); });
  mover(t, "roll", reals({2, 3}, {3, 1, 2, 6, 4, 5}), [](X x) { return roll(x, 4, 1); });
  mover(t, "roll, back", reals({2, 3}, {4, 5, 6, 1, 2, 3}), [](X x) { return roll(x, -1, 0); });
  mover(t, "flip", reals({2, 3}, {6, 5, 4, 3, 2, 1}), [](X x) { return flip(x, {0, -1}); }).large({noise({17, 97})});
}

void add_padding(OpTable& t) {
  const auto mode = [&](const std::string& name, PadOptions options, const std::vector<double>& padded,
                        const std::vector<double>& cropped) {
    t.add("pad, " + name,
          [options](In x) {
            return pad(x[0], {2, 1, 0, 1}, options);
          })
        .gives({counted({1, 2, 3})}, reals({1, 3, 6}, padded))
        .on({noise({2, 2, 3})})
        .large({noise({2, 3, 17, 7})})
        .with_integers();
    t.add("pad and crop, " + name,
          [options](In x) {
            return pad(x[0], {-1, 2}, options);
          })
        .gives({counted({1, 4})}, reals({1, 5}, cropped))
        .on({noise({3, 4})});
  };
  mode("constant", {.value = 9}, {9, 9, 1, 2, 3, 9, 9, 9, 4, 5, 6, 9, 9, 9, 9, 9, 9, 9}, {2, 3, 4, 9, 9});
  mode("reflect", {PadMode::reflect}, {3, 2, 1, 2, 3, 2, 6, 5, 4, 5, 6, 5, 3, 2, 1, 2, 3, 2}, {2, 3, 4, 3, 2});
  mode("replicate", {PadMode::replicate}, {1, 1, 1, 2, 3, 3, 4, 4, 4, 5, 6, 6, 4, 4, 4, 5, 6, 6}, {2, 3, 4, 4, 4});
  mode("circular", {PadMode::circular}, {2, 3, 1, 2, 3, 1, 5, 6, 4, 5, 6, 4, 2, 3, 1, 2, 3, 1}, {2, 3, 4, 2, 3});
}

void add_indexing(OpTable& t) {
  t.add("gather, dimension 0", [](In x) { return gather(x[0], 0, x[1]); })
      .gives({counted({2, 3}), ints({1, 2}, {1, 0})}, reals({1, 2}, {4, 2}))
      .on({noise({3, 4}), indices({3, 3}, 3)})
      .large({noise({17, 513}), indices({130, 513}, 17)})
      .with_integers();
  t.add("gather, dimension 1", [](In x) { return gather(x[0], 1, x[1]); })
      .gives({counted({2, 3}), ints({2, 2}, {2, 2, 0, 1})}, reals({2, 2}, {3, 3, 4, 5}))
      .on({noise({2, 3, 4}), indices({2, 5, 3}, 3)})
      .large({noise({130, 97}), indices({130, 513}, 97)});
  t.add("scatter_add", [](In x) { return scatter_add(x[0], 1, x[1], x[2]); })
      .gives({counted({2, 3}), ints({2, 2}, {2, 2, 0, 1}), counted({2, 3})}, reals({2, 3}, {1, 2, 6, 8, 10, 6}))
      .on({noise({3, 4}), indices({3, 5}, 4), noise({3, 6})})
      .large({noise({130, 17}), indices({130, 513}, 17), noise({130, 513})})
      .with_integers();
  t.add("scatter_sum", [](In x) { return scatter_sum({3}, 0, x[0], x[1]); })
      .gives({ints({1, 1, 2}), reals({1, 2, 4})}, reals({0, 3, 4}))
      .gives({indices(0, 1), counted(0)}, reals({0, 0, 0}))
      .on({indices(7, 3), noise(7)});
  t.add("index_select", [](In x) { return index_select(x[0], 1, x[1]); })
      .gives({counted({2, 3}), ints({2, 0})}, reals({2, 2}, {3, 1, 6, 4}))
      .gives({counted({2, 3}), {{}, {1}, DType::i32}}, reals({2, 5}))
      .on({noise({3, 4, 2}), indices({2, 3}, 4)})
      .large({noise({7, 97, 17}), indices(130, 97)})
      .with_integers();
  t.add("[tensor]", [](In x) { return x[0][x[1]]; })
      .gives({counted({3, 2}), ints({2, 0})}, reals({2, 2}, {5, 6, 1, 2}))
      .on({noise({3, 4}), indices({3, 2}, 3)});
  t.add("index_add", [](In x) { return index_add(x[0], 0, x[1], x[2]); })
      .gives({counted({2, 2}), ints({1, 1}), counted({2, 2})}, reals({2, 2}, {1, 2, 7, 10}))
      .on({noise({3, 4}), indices(3, 3), noise({3, 4})})
      .large({noise({17, 130}), indices(513, 17), noise({513, 130})})
      .with_integers();
  t.add("embedding", [](In x) { return embedding(x[0], x[1]); })
      .gives({ints({1, 2}, {2, 0}), counted({3, 2})}, reals({1, 2, 2}, {5, 6, 1, 2}))
      .on({indices({3, 2}, 4), noise({4, 3})})
      .large({indices({1, 2}, 97), noise({97, 10})})
      .large({indices({171, 3}, 97), noise({97, 130})});
  // Finite differences would see the padding row, so these indices avoid it. The layer's test covers its gradient.
  t.add("embedding, padding", [](In x) { return embedding(x[0], x[1], -1); })
      .gives({ints({2, 0}), counted({3, 2})}, reals({2, 2}, {5, 6, 1, 2}))
      .on({indices(5, 3), noise({4, 3})})
      .large({indices(130, 7), noise({7, 17})});
  t.add("one_hot", [](In x) { return one_hot(x[0], 3); })
      .gives({ints({2, 0})}, ints({2, 3}, {0, 0, 1, 1, 0, 0}))
      .on({indices({2, 4}, 3)})
      .large({indices(513, 3)});
}

}  // namespace

void add_shape_cases(OpTable& table) {
  add_creation(table);
  add_views(table);
  add_copies(table);
  add_joins(table);
  add_padding(table);
  add_indexing(table);
}

}  // namespace heddle::test
