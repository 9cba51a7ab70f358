/* A Windows program that has relay.rs run a Linux one for it, since Wine's pipes do not reach those.
 * Sends a secret and the arguments, each with a NUL, and then an empty one and its input. Takes pieces of output, each
 * after its size in 32 bits, and then a size of zero and the status. */
#include <winsock2.h>
#include <stdlib.h>
#include <string.h>

static SOCKET server;

static DWORD WINAPI send_input(void *unused) {
    char bytes[4096];
    DWORD count;
    while (ReadFile(GetStdHandle(STD_INPUT_HANDLE), bytes, sizeof bytes, &count, NULL) && count)
        send(server, bytes, count, 0);
    return shutdown(server, SD_SEND);
}

static void take(void *bytes, int size) {
    for (int count; size > 0; size -= count, bytes = (char *)bytes + count)
        if ((count = recv(server, bytes, size, 0)) <= 0) exit(255);
}

int main(int argc, char **argv) {
    static char piece[65536];
    struct sockaddr_in address = {AF_INET, htons(atoi(getenv("RELAY_PORT"))), {.s_addr = htonl(INADDR_LOOPBACK)}};
    WSADATA version;
    DWORD size, written;
    WSAStartup(MAKEWORD(2, 2), &version);
    server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, (struct sockaddr *)&address, sizeof address)) return 255;
    argv[0] = getenv("RELAY_SECRET"), argv[argc] = "";
    for (int i = 0; i <= argc; i++) send(server, argv[i], strlen(argv[i]) + 1, 0);
    CreateThread(NULL, 0, send_input, NULL, 0, NULL);
    while (take(&size, sizeof size), size && size <= sizeof piece) {
        take(piece, size);
        WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), piece, size, &written, NULL);
    }
    take(&size, sizeof size);
    ExitProcess(size);
}
