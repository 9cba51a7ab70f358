// hiprofiler:files.

#include <stdlib.h>

#include "internal.h"

char *hp_read_file(const char *path, size_t *size) {
    HpAnswer *mark = hp_mark_answers();
    hp_string_t text = hp_string(path);
    hp_files_list_result_list_u8_error_t answers;
    hp_files_read(&(hp_list_string_t){&text, 1}, &answers);
    char *content = NULL;
    if (answers.ptr->is_err) {
        hp_refused(&answers.ptr->val.err);
    } else {
        content = hp_copy(answers.ptr->val.ok.ptr, answers.ptr->val.ok.len);
        if (size != NULL) {
            *size = answers.ptr->val.ok.len;
        }
    }
    hp_free_answers(mark);
    return content;
}

char **hp_list_folder(const char *path) {
    HpAnswer *mark = hp_mark_answers();
    hp_string_t text = hp_string(path);
    hp_list_string_t listed;
    hp_files_error_t error;
    char **names = NULL;
    if (hp_files_list_folder(&text, &listed, &error)) {
        names = hp_reallocate(NULL, (listed.len + 1) * sizeof *names);
        for (size_t i = 0; i < listed.len; i++) {
            names[i] = hp_copy(listed.ptr[i].ptr, listed.ptr[i].len);
        }
        names[listed.len] = NULL;
    } else {
        hp_refused(&error);
    }
    hp_free_answers(mark);
    return names;
}

void hp_free_names(char **names) {
    for (char **name = names; name != NULL && *name != NULL; name++) {
        free(*name);
    }
    free(names);
}
