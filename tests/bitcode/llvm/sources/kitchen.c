/* One of nearly every instruction, constant and global that C can ask for. */
#ifndef LIMIT
#define LIMIT 40
#endif

typedef float float4 __attribute__((vector_size(16)));
enum mode { IDLE = -1, RUNNING, DONE = 1 << 20 };
struct node { struct node *next; unsigned tag : 3, size : 13; union { int i; float f; } as; };

extern int report(const char *format, ...);
extern _Thread_local int depth;
static const char *const names[] = {"idle", "running", "done"};
static struct node ring[2] = {{&ring[1], 1, 2, {3}}, {&ring[0], 4, 5, {6}}};
__attribute__((section("__DATA,weights"))) double weights[] = {0.25, 0.5, 1e-3};
__attribute__((weak)) __int128 wide = (__int128)3 << 80;
_Atomic int counter;

static inline int clamp(int x) { return x < 0 ? 0 : x > LIMIT ? LIMIT : x; }

static inline int total(const int *values, int n) {
    int sum = 0;
    for (int i = 0; i < n; i++) sum += report("%d", clamp(values[i]));
    return sum;
}

int twice(const int *a, const int *b, int n) { return total(a, n) - total(b, n); }

void scale(float *restrict out, const float *restrict in, int n) {
#pragma clang loop vectorize(enable) unroll_count(2)
    for (int i = 0; i < n; i++) out[i] = in[i] * 0.0625f - -in[i];
}

int walk(enum mode mode) {
    struct node *at = ring;
    while (1) {
        switch (at->tag + mode) {
        case 1: report("%s %f", names[mode & 1], weights[at->size & 1]); break;
        case 4: at->as.i = depth++; break;
        case 9: return at->size;
        default: goto out;
        }
        at = at->next;
    }
out:
    return -1;
}

int dispatch(int op) {
    static void *const table[] = {&&first, &&second};
    goto *table[op & 1];
first:
    return report("first");
second:
    return (int)(wide >> op);
}

int synchronise(int expected) {
    __c11_atomic_fetch_add(&counter, 1, __ATOMIC_RELAXED);
    __c11_atomic_thread_fence(__ATOMIC_ACQUIRE);
    __c11_atomic_compare_exchange_strong(&counter, &expected, 7, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    counter = expected;
    return counter;
}

float4 swizzle(float4 a, float4 b, int lane) {
    a[lane] = b[1];
    return __builtin_shufflevector(a, b, 0, 5, 2, 7);
}

int gather(int n, ...) {
    int scratch[n];
    __builtin_va_list list;
    __builtin_va_start(list, n);
    for (int i = 0; i < n; i++) scratch[i] = __builtin_va_arg(list, int);
    __builtin_va_end(list);
    __builtin_assume_aligned(scratch, 4);
    return total(scratch, n);
}
