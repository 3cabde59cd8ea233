// Sparse embeddings train as dense ones do, and plain SGD leaves the rest of the table alone.
#include "support/everywhere.h"

namespace heddle::test {

TEST_CASE("a sparse embedding trains as a dense one does", "[optim]") {
  everywhere([](Device device) {
    for (const std::string how : {"plain", "momentum", "clipped", "tied", "accumulated"}) {
      INFO(how);
      std::vector<Tensor> tables;
      for (const bool sparse : {false, true}) {
        manual_seed(2);
        const nn::Embedding table(6, 3, {.padding_idx = 0, .sparse = sparse});
        table.to(device);
        optim::SGD optimizer(table.parameters(), {.lr = 0.1, .momentum = how == "momentum" ? 0.5 : 0});
        const Tensor indices = tensor({{1, 4}, {1, 0}}, device);
        for (int step = 0; step < 2; ++step) {
          for (int pass = 0; pass < (how == "accumulated" ? 3 : 1); ++pass) {
            square(how == "tied" ? linear(table(indices), table.weight) : table(indices)).sum().backward();
            indices.assign((indices + 1) % 6);
          }
          if (how == "clipped") optim::clip_grad_norm(table.parameters(), 0.5);
          optimizer.step();
        }
        tables.push_back(table.weight);
      }
      CHECK(matches(tables[1], tables[0], {.ulps = 16}));
    }
  });
}

TEST_CASE("a sparse gradient reads as a dense one", "[optim]") {
  everywhere([](Device device) {
    const Tensor table = zeros({3, 1}, {.device = device}).requires_grad_();
    const auto rows = [&] { return embedding(tensor({1, 1, 2}, device), table, {}, true).flatten(); };
    const Tensor upstream = tensor({1.0, 2.0, 4.0}, device);
    CHECK(holds(grad(rows(), {table}, {.upstream = upstream})[0], {0, 3, 4}));
    rows().backward(upstream);
    CHECK(holds(table.grad(), {0, 3, 4}));
  });
}

TEST_CASE("a sparse step needs no memory the size of the table", "[optim]") {
  const nn::Embedding table(100000, 8, {.sparse = true});
  optim::SGD optimizer(table.parameters());
  flush();
  table(tensor({5, 7})).sum().backward();
  optimizer.step();
  CHECK(plan_stats().batch_bytes < table.weight.numel() * 4 + 10000);
}

TEST_CASE("index_add_ adds nothing if any index is out of range", "[index]") {
  everywhere([](Device device) {
    const Tensor x = ones({3, 1}, {.device = device});
    const auto add = [&](const Tensor& index) {
      index_add_(x, 0, index, tensor({{1.0}, {2.0}}, device));
      synchronize();
    };
    CHECK_THROWS_AS(add(tensor({1, 3}, device)), DataError);
    add(tensor({2, 2}, device));
    CHECK(holds(x, {1, 1, 4}));
  });
}

}  // namespace heddle::test
