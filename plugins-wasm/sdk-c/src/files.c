// hiprofiler:files.

#include <errno.h>
#include <stdlib.h>

#include "internal.h"

#define FILES "files/files@1.0.0"

// result<list<u8>, error> and result<list<string>, error>.
typedef struct {
    bool failed;
    union {
        HpText content;
        struct {
            HpText *items;
            size_t count;
        } names;
        struct {
            uint8_t kind;
            HpText message;
        } error;
    };
} Answer;

typedef struct {
    Answer *items;
    size_t count;
} Answers;

HP_IMPORT(FILES, "read") void hp_host_read(const HpText *paths, size_t count, Answers *answers);
HP_IMPORT(FILES, "list-folder") void hp_host_list_folder(const char *path, size_t size, Answer *answer);

static void *refuse(const Answer *answer) {
    // In the order of the WIT's error-kind.
    static const int numbers[] = {ENOENT, EACCES, ENOTSUP, EINVAL, EFBIG, EIO};
    char *message = hp_terminate(answer->error.message);
    hp_fail("%s", message);
    free(message);
    errno = numbers[answer->error.kind];
    return NULL;
}

char *hp_read_file(const char *path, size_t *size) {
    HpText text = hp_utf8_copy(path);
    Answers answers;
    hp_host_read(&text, 1, &answers);
    Answer answer = answers.items[0];
    free(answers.items);
    free(text.data);
    if (answer.failed) {
        return refuse(&answer);
    }
    if (size != NULL) {
        *size = answer.content.size;
    }
    return hp_terminate(answer.content);
}

char **hp_list_folder(const char *path) {
    HpText text = hp_utf8_copy(path);
    Answer answer;
    hp_host_list_folder(text.data, text.size, &answer);
    free(text.data);
    if (answer.failed) {
        return refuse(&answer);
    }
    char **names = hp_reallocate(NULL, (answer.names.count + 1) * sizeof *names);
    for (size_t i = 0; i < answer.names.count; i++) {
        names[i] = hp_terminate(answer.names.items[i]);
    }
    names[answer.names.count] = NULL;
    free(answer.names.items);
    return names;
}

void hp_free_names(char **names) {
    for (char **name = names; name != NULL && *name != NULL; name++) {
        free(*name);
    }
    free(names);
}
