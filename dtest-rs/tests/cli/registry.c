/* Prints the entries that the real libdat2 has loaded, one name a line, on standard error. */
#include <stdint.h>
#include <stdio.h>

#include <dat2/udat.h>

int main(void) {
    DAT_PROVIDER_INFO entries[8], *list[8];
    DAT_COUNT count = 0;
    for (int i = 0; i < 8; i++) list[i] = &entries[i];
    dat_registry_list_providers(8, &count, list);
    for (int i = 0; i < count; i++)
        if (entries[i].dapl_version_major == 2 && entries[i].dapl_version_minor == 0)
            fprintf(stderr, "%s\n", entries[i].ia_name);
    return 0;
}
