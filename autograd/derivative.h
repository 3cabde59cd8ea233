// Differentiates a scalar program symbolically, with one rule an instruction.
#pragma once

#include <heddle/tensor/expr.h>

#include <span>

namespace heddle {

// The value of each instruction, from the program's arguments. `result` stands in for the program's own result,
// so that a gradient such as exp's reads it and does not compute it again.
std::vector<Expr> replay(const Program& program, std::span<const Expr> args, const Expr& result);

// The gradient that reaches instruction `place` when `upstream` is the gradient of the result.
Expr derivative(const Program& program, int place, std::span<const Expr> args, const Expr& result,
                const Expr& upstream);

}  // namespace heddle
