#ifndef LIMIT
#define LIMIT 40
#endif
#ifndef SLOT
#define SLOT t0
#endif
#ifndef SEMANTIC
#define SEMANTIC TEXCOORD0
#endif

struct Light { float3 direction; float power; };
cbuffer Frame : register(b0) { float4x4 view; Light lights[4]; uint count; };
Texture2D<float4> albedo : register(SLOT);
SamplerState linearSampler : register(s0);
RWByteAddressBuffer counters : register(u1);
static const float kAmbient = 0.125;
static float gain = 2;

float shade(Light light, float3 normal) { return saturate(dot(light.direction, normal)) * light.power; }

[shader("pixel")]
float4 main(float3 normal : NORMAL, float2 uv : SEMANTIC) : SV_Target {
    float3 n = normalize(mul((float3x3)view, normal));
    float sum = kAmbient;
    [loop] for (uint i = 0; i < count; i++) {
        [branch] if (lights[i].power > LIMIT) gain += 1;
        sum += shade(lights[i], n);
    }
    counters.InterlockedAdd(0, count);
    return albedo.Sample(linearSampler, uv) * sum * gain;
}
