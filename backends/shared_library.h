// A library that is loaded when it is first needed, so that programs which never need it start at once.
#pragma once

#include <dlfcn.h>
#include <heddle/tensor/check.h>

namespace heddle {

// It stays loaded until the process ends.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name) : name_(name), handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail("cannot load {}", dlerror());
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    require(address != nullptr, "{} has no function {}", name_, symbol);
    return reinterpret_cast<Function*>(address);
  }

 private:
  const char* name_;
  void* handle_;
};

}  // namespace heddle
