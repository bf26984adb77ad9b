#include "slots.h"

const int slots[] = {SLOT_ALBEDO, SLOT_NORMAL, SLOT_ROUGH, SLOT_METAL, SLOT_EMISSIVE, SLOT_MASK};

int main(int count, char **words) { return slots[count % 6]; }
