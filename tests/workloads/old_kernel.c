/* Runs a command as if the kernel lacked CONFIG_CHECKPOINT_RESTORE and were Linux 5.10: each request that
 * needs either fails as it does there. Usage: old_kernel COMMAND... */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FAIL(call, request, error) \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 3), BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16), \
    BPF_JUMP(BPF_JMP | BPF_JEQ, request, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error)

int main(int argc, char **argv) {
    enum { GET_FILTER = 0x420c, GET_RSEQ = 0x420f };
    struct sock_filter code[] = {FAIL(SYS_ptrace, GET_FILTER, EINVAL), FAIL(SYS_ptrace, GET_RSEQ, EIO),
                                 FAIL(SYS_prctl, PR_SET_MM, EINVAL), FAIL(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, EINVAL),
                                 BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    return argc < 2 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) ? 2 : execvp(argv[1], argv + 1);
}
