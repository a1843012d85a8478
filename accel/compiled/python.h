// Reading and making Python's objects. A failure leaves Python's own error set, and unwinds to the
// caller.
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <typeinfo>
#include <vector>

using Int = long long;
using Shape = std::vector<Int>;

struct PythonError {};

class Object {
 public:
  // Takes over a new reference.
  explicit Object(PyObject* owned) : object_(owned) {
    if (!owned) throw PythonError();
  }
  Object(const Object& other) : object_(other.object_) { Py_INCREF(object_); }
  Object& operator=(const Object&) = delete;
  ~Object() { Py_DECREF(object_); }

  static Object borrowed(PyObject* object) {
    Py_INCREF(object);
    return Object(object);
  }

  Object operator[](const char* attribute) const {
    return Object(PyObject_GetAttrString(object_, attribute));
  }

  PyObject* pointer() const { return object_; }
  bool is_true() const { return checked(PyObject_IsTrue(object_)); }
  Int integer() const { return checked(PyLong_AsLongLong(object_)); }
  double real() const { return checked(PyFloat_AsDouble(object_)); }
  Object item(Int index) const { return Object(PySequence_GetItem(object_, index)); }

  // Of what `capsule_of` gave.
  template <class Content>
  Content& content() const {
    void* content = PyCapsule_GetPointer(object_, typeid(Content).name());
    if (!content) throw PythonError();
    return *static_cast<Content*>(content);
  }

  // Of a sequence, each read by `read`.
  template <class Read>
  auto each(Read read) const {
    std::vector<decltype(read(*this))> items;
    Int count = checked(PySequence_Size(object_));
    items.reserve(count);
    for (Int n = 0; n < count; ++n) items.push_back(read(item(n)));
    return items;
  }
  Shape shape() const {
    return each([](const Object& item) { return item.integer(); });
  }

 private:
  template <class Value>
  static Value checked(Value value) {
    if (value == -1 && PyErr_Occurred()) throw PythonError();
    return value;
  }

  PyObject* object_;
};

template <class Content>
PyObject* capsule_of(Content* owned) {
  return PyCapsule_New(owned, typeid(Content).name(), [](PyObject* capsule) {
    delete static_cast<Content*>(PyCapsule_GetPointer(capsule, typeid(Content).name()));
  });
}

inline Object tuple_of(const Shape& numbers) {
  Object tuple(PyTuple_New(numbers.size()));
  for (size_t n = 0; n < numbers.size(); ++n) {
    PyObject* number = PyLong_FromLongLong(numbers[n]);
    if (!number || PyTuple_SetItem(tuple.pointer(), n, number)) throw PythonError();
  }
  return tuple;
}
