/* Calls the kernels that test_export_programs.py exports. Its exit status is the line of the first
 * check that fails. On another target than the host it has no C library. */

#include <stddef.h>

#include "embed.h"
#include "mix.h"
#include "positives.h"
#include "total.h"

#define CHECK(condition) if (!(condition)) return __LINE__

#if __STDC_HOSTED__
#include <stdlib.h>
static const int blocks = 0;
#else
static char heap[1 << 16];
static size_t used;
static int blocks; /* that have not been freed */

void *calloc(size_t count, size_t size) {
  if (count * size > sizeof heap - used) return NULL;
  blocks++;
  used += count * size;
  return heap + used - count * size;
}

void free(void *block) { blocks -= block != NULL; }
#endif

static int same(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

static narrowgauge_report report;
static int16_t table[5][200], out[3][200];
static uint8_t bytes[1000];

static int embedding(void) {
  static int64_t ids[3] = {4, 0, 2};
  for (int i = 0; i < 5 * 200; i++) table[i / 200][i % 200] = (int16_t)i;
  CHECK(ng_embed(*table, ids, *out, 5, 200, 3, &report) == NG_OK);
  CHECK(same(report.variant, "typical") && same(report.message, ""));
  for (int i = 0; i < 3 * 200; i++) CHECK(out[i / 200][i % 200] == ids[i / 200] * 200 + i % 200);

  ids[1] = -1;
  CHECK(ng_embed(*table, ids, *out, 5, 200, 3, NULL) == NG_OK && out[1][199] == 999);

  ids[1] = 4294967299; /* 3, if it were truncated */
  CHECK(ng_embed(*table, ids, *out, 5, 200, 3, NULL) == NG_INDEX_ERROR);
  CHECK(ng_embed(*table, ids, *out, 5, 200, 3, &report) == NG_INDEX_ERROR);
  CHECK(same(report.message, "index 4294967299 is out of bounds for axis 0 of `table` with size 5"));
  CHECK(same(report.array, "table") && report.axis == 0 && report.value == ids[1]);
  CHECK(same(report.exception, "IndexError") && same(report.function, "embed"));
  CHECK(same(report.file, "test_export_programs.py") && report.line == EMBED_LINE);

  ids[1] = 0; /* each row of the output is the next row of the table */
  CHECK(ng_embed(*table, ids + 1, table[1], 5, 200, 2, &report) == NG_OK);
  CHECK(same(report.variant, "checked") && table[1][7] == 7 && table[2][7] == 407);

  CHECK(ng_embed(*table, ids, NULL, 5, 200, 3, &report) == NG_VALUE_ERROR);
  CHECK(ng_embed(*table, ids, *out, 5, -1, 3, &report) == NG_VALUE_ERROR && report.axis == 1);
  return 0;
}

static int sizes(void) {
  int64_t total = 0, two_to_the_32 = (int64_t)1 << 32;
  for (int i = 0; i < 1000; i++) bytes[i] = (uint8_t)i;
  CHECK(ng_total(bytes, 0, 1000, 1, &total, &report) == NG_OK && total == 124716);
  CHECK(ng_total(bytes + 9, 0, 4, -3, &total, &report) == NG_OK && total == 9 + 6 + 3);
  /* A broadcast axis may be longer than any memory. */
  CHECK(ng_total(bytes + 7, two_to_the_32, two_to_the_32 + 3, 0, &total, &report) == NG_OK);
  CHECK(total == 21);
  CHECK(ng_total(bytes, 0, 3, INT64_MAX / 2 + 1, &total, &report) == NG_TARGET_ERROR);
  if (sizeof(void *) == 8) return 0;
  CHECK(ng_total(bytes, 0, two_to_the_32 + 3, 1, &total, &report) == NG_TARGET_ERROR);
  CHECK(same(report.message, "`x`, of shape [4294967299], is past a 32-bit address space"));
  CHECK(ng_total(bytes, 0, 2, two_to_the_32 + 1, &total, &report) == NG_TARGET_ERROR);
  CHECK(ng_total(bytes, 0, two_to_the_32 - 9, 1, &total, &report) == NG_TARGET_ERROR);
  CHECK(ng_total(bytes, 0, 2, 9 - two_to_the_32, &total, &report) == NG_TARGET_ERROR);
  CHECK(total == 21);
  return 0;
}

static int numbers(void) {
  int64_t quotient;
  float single;
  double root;
  bool flag;
  CHECK(ng_mix(true, -7000000000000, 1.5f, 3, 2.25, &quotient, &single, &root, &flag, NULL) == 0);
  CHECK(quotient == -2333333333334 && single == 3.0f && root == 1.5 && !flag);
  CHECK(ng_mix(true, 1, 0, 0, 0, NULL, NULL, NULL, NULL, &report) == NG_ZERO_DIVISION_ERROR);
  return 0;
}

static int arrays(void) {
  static int32_t x[] = {3, -1, 4, -1, 500};
  struct ng_positives_result found;
  CHECK(ng_positives(x, 4, 4, &found, &report) == NG_OK);
  CHECK(found.shape[0] == 2 && found.strides[0] == -1 && found.data[0] == 4 && found.data[-1] == 3);
  free(found.memory);
  CHECK(ng_positives(x, 4, 4, NULL, &report) == NG_OK);
  CHECK(ng_positives(x, 5, 5, &found, &report) == NG_OVERFLOW_ERROR && report.value == 500);
  CHECK(ng_positives(x, ((int64_t)1 << 60) + 4, 4, &found, &report) == NG_MEMORY_ERROR);
  CHECK(blocks == 0);
  return 0;
}

int main(void) {
  int line = embedding();
  if (!line) line = sizes();
  if (!line) line = numbers();
  return line ? line : arrays();
}

#if !__STDC_HOSTED__
void _start(void) {
  int status = main();
#if defined __hexagon__
  __asm__ volatile("r0 = %0; r6 = #94; trap0(#1)" : : "r"(status) : "r0", "r6");
#elif defined __aarch64__
  __asm__ volatile("mov w0, %w0; mov x8, #94; svc #0" : : "r"(status));
#else
  __asm__ volatile("mov r0, %0; mov r7, #248; svc #0" : : "r"(status));
#endif
}
#endif
