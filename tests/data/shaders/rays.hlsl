// A ray tracing library, whose container has RDAT in the place of signatures.
#ifndef SLOT
#define SLOT u0
#endif
#ifndef DEPTH
#define DEPTH 1
#endif
#ifndef MISS
#define MISS sky
#endif

struct Payload { float4 colour; };
RaytracingAccelerationStructure World : register(t0);
RWTexture2D<float4> Frame : register(SLOT);
#ifndef __spirv__
RaytracingPipelineConfig pipeline = { DEPTH };
GlobalRootSignature root = { "SRV(t0), DescriptorTable(UAV(u0, numDescriptors=4))" };
#endif

[shader("raygeneration")]
void camera()
{
    RayDesc ray = { float3(0, 0, 0), 0, float3(DispatchRaysIndex().xy, 1), 100 };
    Payload payload = { float4(0, 0, 0, 0) };
    TraceRay(World, RAY_FLAG_NONE, 255, 0, 1, 0, ray, payload);
    Frame[DispatchRaysIndex().xy] = payload.colour;
}

[shader("miss")]
void MISS(inout Payload payload) { payload.colour = float4(WorldRayDirection(), 1); }

#ifdef GROUPS
TriangleHitGroup group = { "", "near" };
SubobjectToExportsAssociation bind = { "root", "camera;sky" };
RaytracingShaderConfig sizes = { 16, 8 };
#endif
