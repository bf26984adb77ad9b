// Templates, exceptions, virtual tables and comdats, with no header to depend on.
#ifndef LIMIT
#define LIMIT 40
#endif

namespace geometry {
struct Error { int code; };
void log(const char *text, double value);

struct Shape {
    virtual ~Shape() {}
    virtual double area() const = 0;
    static inline int made = 0;
};

template <typename T, int Sides> struct Polygon final : virtual Shape {
    T lengths[Sides] = {};
    explicit Polygon(T side) {
        if (side > LIMIT) throw Error{Sides};
        for (T &length : lengths) length = side;
        ++made;
    }
    double area() const override { return double(lengths[0]) * lengths[Sides - 1]; }
};

template <typename F> double apply(const Shape &shape, F function) { return function(shape.area()); }
}

using namespace geometry;
namespace {
Polygon<int, 3> unit(1);
}

Shape *make(int sides, float side) {
    if (sides == 3) return new Polygon<int, 3>(int(side));
    return new Polygon<float, 4>(side);
}

double measure(int sides, float side, double (Shape::*method)() const) {
    try {
        static Shape *first = make(sides, side);
        Polygon<float, 4> local(side);
        log("area", (first->*method)());
        return apply(local, [&](double area) { return area + unit.area() * side; });
    } catch (const Error &error) {
        return error.code;
    } catch (...) {
        throw;
    }
}
