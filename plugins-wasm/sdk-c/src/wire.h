// Constants of the protobuf wire format: https://protobuf.dev/programming-guides/encoding/

#ifndef HIPROFILER_WIRE_H
#define HIPROFILER_WIRE_H

#define MAX_VARINT_SIZE 10
#define WIRE_TYPE_BITS 3

typedef enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_SIZED = 2, WIRE_FIXED32 = 5 } WireType;

#endif
