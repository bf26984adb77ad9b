// A pixel shader with a knob for each thing that a container describes outside its bitcode.
#ifndef SLOT
#define SLOT t0
#endif
#ifndef SEMANTIC
#define SEMANTIC TEXCOORD0
#endif
#ifndef GAIN
#define GAIN 1.5
#endif
#ifndef CONSTANTS
#define CONSTANTS "4"
#endif
#ifndef FILTER
#define FILTER "FILTER_MIN_MAG_MIP_LINEAR"
#endif
#ifndef TEXTURES
#define TEXTURES "8"
#endif
#define ROOT "RootConstants(num32BitConstants=" CONSTANTS ", b0), CBV(b1), " \
    "DescriptorTable(SRV(t0, numDescriptors=" TEXTURES ")), StaticSampler(s0, filter=" FILTER ")"

Texture2D<float4> Albedo : register(SLOT);
SamplerState Smooth : register(s0);
cbuffer Light : register(b0) { float3 Direction; int Taps; };

float lambert(float3 normal) { return saturate(dot(normal, Direction)) * GAIN; }

#ifdef SIGNED
[RootSignature(ROOT)]
#endif
float4 main(float2 uv : SEMANTIC, float3 normal : NORMAL) : SV_Target
{
    float4 sum = 0;
    for (int tap = 0; tap < Taps; tap++) {
        switch (tap % 3) {
        case 0: sum += Albedo.SampleLevel(Smooth, uv + tap * 0.125, 0); break;
        case 1: sum -= 0.25; break;
        default: sum *= lambert(normal);
        }
    }
#ifdef WAVE
    sum = WaveActiveSum(sum);
#endif
    return sum;
}
