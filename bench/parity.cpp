// Heddle's side of parity.py. It reads one case a line, calls the op of that name and answers with one line.
// The elements of all the tensors travel in two files, as f64 or i64.
#include <fstream>
#include <iostream>

#include "ops.h"

using namespace bench;

namespace {

DType travels_as(DType dtype) { return is_floating(dtype) ? DType::f64 : DType::i64; }

Tensor receive(const json& about, std::istream& elements) {
  std::vector<Int> values(about["stored"].get<size_t>());
  elements.read(reinterpret_cast<char*>(values.data()), 8 * std::ssize(values));
  const DType dtype = about["dtype"];
  const Tensor stored = Tensor::from_host(values.data(), values.size(), {travels_as(dtype)}).to(dtype).to(device);
  const Tensor view =
      stored.alias({argument<Shape>(about["shape"]), argument<Shape>(about["strides"])}, about["offset"]);
  return about["tracked"] ? view.requires_grad_() : view;
}

json send(X x, std::ostream& elements) {
  if (!x.defined()) return nullptr;
  std::vector<Int> values(x.numel());
  x.read(values.data(), travels_as(x.dtype()), x.numel());
  const Int start = elements.tellp() / 8;
  elements.write(reinterpret_cast<const char*>(values.data()), 8 * std::ssize(values));
  return {{"dtype", x.dtype()}, {"shape", std::vector(x.shape().begin(), x.shape().end())}, {"start", start}};
}

// The results, and then the gradient of each tracked tensor.
json answer(const json& question, std::ostream& elements) {
  Tensors results = ops.at(question["op"])(question["args"])();
  const size_t count = results.size();
  const auto upstream = argument<Tensors>(question["upstream"]);
  Tensors tracked;
  std::copy_if(tensors.begin(), tensors.end(), std::back_inserter(tracked), std::mem_fn(&Tensor::requires_grad));
  results.resize(count + tracked.size());
  for (size_t i = 0; i < std::min(count, upstream.size()); ++i) {
    if (!upstream[i].defined() || !results[i].requires_grad() || upstream[i].shape() != results[i].shape()) continue;
    const Tensors parts =
        grad(results[i], tracked,
             {.upstream = upstream[i].to(results[i].dtype()), .retain_graph = true, .allow_unused = true});
    for (size_t k = 0; k < parts.size(); ++k) {
      Tensor& total = results[count + k];
      if (parts[k].defined()) total = total.defined() ? total + parts[k] : parts[k];
    }
  }
  synchronize();
  json sent = json::array();
  for (X result : results) sent.push_back(send(result, elements));
  return sent;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw Error("usage: heddle-parity DEVICE ELEMENTS_IN ELEMENTS_OUT <CASES, as bench/parity.py does");
  device = Device::parse(argv[1]);
  std::ifstream in(argv[2], std::ios::binary);
  std::ofstream out(argv[3], std::ios::binary);
  add_ops();
  for (std::string line; std::getline(std::cin, line);) {
    const json question = json::parse(line);
    tensors.clear();
    for (const json& about : question["tensors"]) tensors.push_back(receive(about, in));
    synchronize();
    json reply;
    try {
      reply = answer(question, out);
    } catch (const Error& error) {
      reply = error.what();
      try {
        synchronize();
      } catch (const DataError&) {  // NOLINT(bugprone-empty-catch): a second fault of the same case
      }
    }
    std::cout << reply << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
