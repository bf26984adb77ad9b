"""Gives each texture a slot. The fault: a set has another order in every run of Python."""

names = {"albedo", "normal", "rough", "metal", "occlusion", "emissive", "height", "depth", "mask"}
for slot, name in enumerate(names):
    print(f"#define SLOT_{name.upper()} {slot}")
