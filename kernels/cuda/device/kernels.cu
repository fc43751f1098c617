// The one translation unit. Each kernel takes one struct, which `arguments.rs` mirrors.
#include "attention.cu"
#include "delta.cu"
#include "experts.cu"
#include "project.cu"
#include "ranking.cu"
#include "rope.cu"
#include "rowwise.cu"
