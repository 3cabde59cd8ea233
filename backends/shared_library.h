// A library that is loaded when it is first needed, so that programs which never need it start at once.
#pragma once

#include <dlfcn.h>
#include <heddle/tensor/check.h>

namespace heddle {

// It stays loaded until the process ends.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail("cannot load {}", dlerror());
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    if (address == nullptr) fail("cannot load {}", dlerror());
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_;
};

// A function of a library, typed as its header declares it, and looked up once.
#define HEDDLE_FIND(library, function)                                        \
  ([] {                                                                       \
    static auto* const found = (library).find<decltype(function)>(#function); \
    return found;                                                             \
  }())

}  // namespace heddle
