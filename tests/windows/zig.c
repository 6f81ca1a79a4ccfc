/* Stands in for zig.exe, which does not run under Wine. It leaves its folder and arguments in a file under
 * $ZIG_REQUESTS, and passes on the answer that tests/windows/wine.py gets from this machine's zig. */
#include <direct.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { LONGEST_PATH = 4096 };

static char *own_file(char *path, const char *suffix)
{
    snprintf(path, LONGEST_PATH, "%s\\%lu.%s", getenv("ZIG_REQUESTS"), GetCurrentProcessId(), suffix);
    return path;
}

int main(int argc, char **argv)
{
    char draft[LONGEST_PATH], path[LONGEST_PATH];
    FILE *file = fopen(own_file(draft, "draft"), "wb");
    argv[0] = _getcwd(NULL, 0);
    for (int i = 0; i < argc; i++)
        fwrite(argv[i], 1, strlen(argv[i]) + 1, file);
    fclose(file);
    rename(draft, own_file(path, "request"));

    while (!(file = fopen(own_file(path, "answer"), "rb")))
        Sleep(5);
    const int status = fgetc(file);
    for (int letter; (letter = fgetc(file)) != EOF;)
        fputc(letter, status ? stderr : stdout);
    fclose(file);
    remove(path);
    return status;
}
