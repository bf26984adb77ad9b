#ifndef LIMIT
#define LIMIT 40
#endif

constant float taps[3] = {0.25f, 0.5f, 0.25f};

static float blur(global const float *in, unsigned at) {
    float sum = 0;
    for (int i = 0; i < 3; i++) sum += taps[i] * in[at + i];
    return sum;
}

kernel void smooth(global float *out, global const float *in, unsigned n) {
    local float tile[64];
    unsigned id = __builtin_amdgcn_workitem_id_x();
    tile[id] = blur(in, id);
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    if (id < n) out[id] = tile[63 - id] * LIMIT;
}
