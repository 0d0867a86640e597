/* Prints the KiB that stay resident after zones that held 50 MB are destroyed. */
#include <stdio.h>
#include <throng.h>

enum { COUNT = 100000 };
static char *objects[COUNT];

int main(void)
{
    for (int round = 0; round < 4; round++) {
        throng_zone *zone = throng_zone_create(NULL, 512, 0);
        for (int i = 0; i < COUNT; i++)
            *(objects[i] = throng_zone_alloc(zone)) = 1;
        for (int i = 0; i < COUNT; i++)
            throng_zone_free(zone, objects[i]);
        throng_zone_destroy(zone);
    }
    FILE *rollup = fopen("/proc/self/smaps_rollup", "r");
    char line[256];
    long kib;
    while (fgets(line, sizeof line, rollup))
        if (sscanf(line, "Anonymous: %ld", &kib) == 1)
            printf("%ld", kib);
}
