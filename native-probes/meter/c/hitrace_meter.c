/* The app's side of the marker protocol, which docs/marker-protocol.md specifies.
 *
 * Markers go into a ring in sealed anonymous memory, which captures read and only this process can write. The ring
 * overwrites its oldest markers, so a writer never waits for a reader, and knows nothing of how many there are.
 * After setting up, the library makes no use of a descriptor, since the app may close and reuse any of them.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "hitrace_meter.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#ifndef HITRACE_RING_KIB
#define HITRACE_RING_KIB 1024
#endif
#if HITRACE_RING_KIB < 16 || HITRACE_RING_KIB > 65536 || (HITRACE_RING_KIB & (HITRACE_RING_KIB - 1)) != 0
#error "HITRACE_RING_KIB must be a power of two from 16 to 65536"
#endif

/* Older C libraries lack these. */
#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define MEETING_PLACE "/dev/shm/"
#define SOCKET_PREFIX "hiprofiler-markers."
#define MAGIC UINT64_C(0x31534b52414d5048) /* "HPMARKS1" */
#define ONE_MARKER (UINT64_C(1) << 32)
#define LEASE_NS UINT64_C(5000000000)
enum { RING_WORDS = HITRACE_RING_KIB * 128, MAX_NAME_BYTES = 960, MAX_FOLDER_READS = 256 };

struct ring_header {
    uint64_t magic, pid, switch_inode, created_ns;
    char process_name[16];
    uint64_t created_wall_ns, reserved;
    uint64_t head; /* markers * ONE_MARKER + words, so that one addition reserves room and counts the marker */
    uint64_t reserved_after_head[7];
};

struct ring {
    struct ring_header header;
    uint64_t words[RING_WORDS];
};

struct memory_file {
    int fd;
    dev_t device;
    ino_t inode;
};

union hitrace_switch_page hitrace_switch_page;
static struct hitrace_switch *const tags = &hitrace_switch_page.tags;

static struct ring *the_ring;
/* Open only so that a capture without root can find them. */
static struct memory_file ring_file, switch_file;
/* Until the running captures are known, every tag counts as on: other threads neither wait nor lose markers. */
static bool is_announced, is_populated;
/* A child that seccomp keeps from replacing its parent's ring and switch must write to neither. */
static bool was_unfiltered, has_parents_memory;
static __thread struct {
    uint64_t id, name[2];
} this_thread;

static uint64_t time_ns(clockid_t clock)
{
    struct timespec now = {0, 0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Whether seccomp was entered after setting up. Such a filter may kill for any call that marking does not need. */
static bool is_newly_filtered(void)
{
    return __atomic_load_n(&was_unfiltered, __ATOMIC_RELAXED) && prctl(PR_GET_SECCOMP, 0, 0, 0, 0) != 0;
}

/* Closes the descriptor, unless the app has reused its number. */
static void close_memory(struct memory_file *file)
{
    struct stat status;
    if (file->inode != 0 && fstat(file->fd, &status) == 0 && status.st_dev == file->device &&
        status.st_ino == file->inode) {
        close(file->fd);
    }
    file->inode = 0;
}

/* Memory that nobody can shrink, which would raise SIGBUS here. */
static bool create_memory(struct memory_file *file, const char *name, size_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < bytes) {
        return false; /* growing the file would raise SIGXFSZ */
    }
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && fd <= STDERR_FILENO) {
        int standard = fd; /* the app closed it, and may still print to it */
        fd = fcntl(standard, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(standard);
    }
    if (fd < 0) {
        return false;
    }
    struct stat status;
    if (ftruncate(fd, (off_t)bytes) != 0 || fallocate(fd, 0, 0, 1) != 0 || fchmod(fd, 0600) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0 || fstat(fd, &status) != 0) {
        close(fd);
        return false;
    }
    *file = (struct memory_file){fd, status.st_dev, status.st_ino};
    return true;
}

static bool is_trusted(uid_t user)
{
    return user == 0 || user == geteuid();
}

/* Sends the ring and the switch to one capture. Returns whether that capture is running. */
static bool hand_over(const char *socket_name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = MEETING_PLACE};
    struct stat status;
    if (strlen(socket_name) + sizeof MEETING_PLACE > sizeof address.sun_path) {
        return false;
    }
    strcat(address.sun_path, socket_name);
    if (lstat(address.sun_path, &status) != 0 || !S_ISSOCK(status.st_mode) || !is_trusted(status.st_uid)) {
        return false;
    }
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return false;
    }
    struct ucred peer;
    socklen_t peer_bytes = sizeof peer;
    bool is_running = false;
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0) {
        is_running = errno == EAGAIN; /* it is busy, and will find this process by itself */
    } else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_bytes) == 0 && is_trusted(peer.uid)) {
        const int files[2] = {ring_file.fd, switch_file.fd};
        union {
            char bytes[CMSG_SPACE(sizeof files)];
            struct cmsghdr header;
        } control = {{0}};
        control.header.cmsg_len = CMSG_LEN(sizeof files);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.bytes + CMSG_LEN(0), files, sizeof files);
        char version = 1;
        struct iovec data = {&version, 1};
        struct msghdr message = {
            .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
        (void)sendmsg(fd, &message, MSG_NOSIGNAL);
        is_running = true;
    }
    close(fd);
    return is_running;
}

/* Tells the running captures of this process, and returns their tags. Later ones find it through /proc. */
static uint64_t announce(void)
{
    struct entry {
        uint64_t inode, next;
        unsigned short bytes;
        unsigned char type;
        char name[];
    } __attribute__((may_alias));
    uint64_t wanted = 0, entries[256];
    int folder = open(MEETING_PLACE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) {
        return 0;
    }
    /* Not readdir, which allocates: the first marker may be in a signal handler or an allocator. */
    for (int reads = 0; reads < MAX_FOLDER_READS; reads++) {
        long filled = syscall(SYS_getdents64, folder, entries, sizeof entries);
        if (filled <= 0) {
            break;
        }
        for (long offset = 0; offset < filled;) {
            const struct entry *entry = (const struct entry *)(entries + offset / 8);
            if (strncmp(entry->name, SOCKET_PREFIX, strlen(SOCKET_PREFIX)) == 0 && hand_over(entry->name)) {
                wanted |= strtoull(entry->name + strlen(SOCKET_PREFIX), NULL, 16);
            }
            offset += entry->bytes;
        }
    }
    close(folder);
    return wanted;
}

static struct ring *map_ring(int fd, ino_t switch_inode)
{
    struct ring *ring = mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ring == MAP_FAILED) {
        return NULL;
    }
    /* From here on this mapping is the only way to write. Kernels before 5.1 lack the seal. */
    (void)fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    ring->header = (struct ring_header){.pid = (uint64_t)getpid(), .switch_inode = switch_inode, .head = ONE_MARKER};
    ring->header.created_ns = time_ns(CLOCK_BOOTTIME);
    ring->header.created_wall_ns = time_ns(CLOCK_REALTIME);
    if ((uint64_t)syscall(SYS_gettid) == ring->header.pid) {
        prctl(PR_GET_NAME, ring->header.process_name);
    } else { /* another thread may have a name of its own */
        strncat(ring->header.process_name, program_invocation_short_name, sizeof ring->header.process_name - 1);
    }
    __atomic_store_n(&ring->header.magic, MAGIC, __ATOMIC_RELEASE);
    return ring;
}

/* Threads that race here each make a ring, and all but one throw theirs away. */
static void set_up(void)
{
    struct memory_file new_ring = {0}, new_switch = {0};
    struct ring *ring = NULL, *none = NULL;
    if (is_newly_filtered()) {
        return;
    }
    __atomic_store_n(&was_unfiltered, prctl(PR_GET_SECCOMP, 0, 0, 0, 0) == 0, __ATOMIC_RELAXED);
    if (create_memory(&new_switch, "hiprofiler-switch", HITRACE_PAGE_BYTES) &&
        create_memory(&new_ring, "hiprofiler-markers", sizeof *ring)) {
        ring = map_ring(new_ring.fd, new_switch.inode);
    }
    if (ring == NULL || !__atomic_compare_exchange_n(&the_ring, &none, ring, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
        if (ring != NULL) {
            munmap(ring, sizeof *ring);
        }
        close_memory(&new_ring);
        close_memory(&new_switch);
        return;
    }
    ring_file = new_ring;
    switch_file = new_switch;
    /* At a fixed address, so that testing a tag needs no pointer. */
    if (mmap(tags, HITRACE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, switch_file.fd, 0) == tags) {
        uint64_t wanted = announce(), until_ns = time_ns(CLOCK_BOOTTIME) + LEASE_NS;
        for (; wanted != 0; wanted &= wanted - 1) {
            __atomic_store_n(&tags->until_ns[__builtin_ctzll(wanted)], until_ns, __ATOMIC_SEQ_CST);
        }
        __atomic_store_n(&tags->off, 0, __ATOMIC_SEQ_CST);
    }
    __atomic_store_n(&is_announced, true, __ATOMIC_RELEASE);
}

static struct ring *get_ring(void)
{
    struct ring *ring = __atomic_load_n(&the_ring, __ATOMIC_ACQUIRE);
    if (__builtin_expect(ring != NULL, 1) || has_parents_memory) {
        return ring;
    }
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    set_up();
    pthread_setcancelstate(cancel_state, &cancel_state);
    errno = saved_errno;
    ring = __atomic_load_n(&the_ring, __ATOMIC_ACQUIRE);
    if (ring == NULL) {
        __atomic_store_n(&tags->off, UINT64_MAX, __ATOMIC_RELAXED); /* until UpdateTraceLabel tries again */
    }
    return ring;
}

/* A child starts afresh at its first marker. The ring is replaced, not unmapped, in case a signal handler forked. */
static void forget_parent(void)
{
    const int saved_errno = errno, private = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (the_ring != NULL && is_newly_filtered()) {
        has_parents_memory = true;
    } else if (the_ring != NULL) {
        (void)mmap(the_ring, sizeof *the_ring, PROT_READ | PROT_WRITE, private, -1, 0);
        (void)mmap(tags, HITRACE_PAGE_BYTES, PROT_READ | PROT_WRITE, private, -1, 0);
        close_memory(&ring_file);
        close_memory(&switch_file);
    }
    the_ring = NULL;
    is_announced = is_populated = false;
    this_thread.id = 0;
    errno = saved_errno;
}

__attribute__((constructor(101))) static void on_load(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

/* The ring stays mapped, since other threads may mark while the process exits. */
__attribute__((destructor(101))) static void on_unload(void)
{
    if (!is_newly_filtered()) {
        close_memory(&ring_file);
        close_memory(&switch_file);
    }
}

static bool is_leased(uint64_t tag, uint64_t now_ns)
{
    for (; tag != 0; tag &= tag - 1) {
        if (__atomic_load_n(&tags->until_ns[__builtin_ctzll(tag)], __ATOMIC_SEQ_CST) > now_ns) {
            return true;
        }
    }
    return false;
}

/* Captures only ever turn tags on, for a while. It is the app that turns one off, so a dead capture leaves none on. */
static bool is_on_at(uint64_t tag, uint64_t now_ns)
{
    if (!__atomic_load_n(&is_announced, __ATOMIC_ACQUIRE) || is_leased(tag, now_ns)) {
        return true;
    }
    __atomic_fetch_or(&tags->off, tag, __ATOMIC_SEQ_CST);
    if (!is_leased(tag, now_ns)) {
        return false;
    }
    __atomic_fetch_and(&tags->off, ~tag, __ATOMIC_SEQ_CST); /* a capture began in between */
    return true;
}

/* Gets the ring's pages in one call, which fails where touching them would raise SIGBUS (Linux 5.14 and later). */
static bool populate(struct ring *ring)
{
    if (__atomic_load_n(&is_populated, __ATOMIC_RELAXED) || !__atomic_load_n(&is_announced, __ATOMIC_RELAXED)) {
        return true;
    }
    int saved_errno = errno;
    bool done = madvise(ring, sizeof *ring, MADV_POPULATE_WRITE) == 0 || (errno != EFAULT && errno != ENOMEM);
    errno = saved_errno;
    __atomic_store_n(&is_populated, done, __ATOMIC_RELAXED);
    return done;
}

static uint64_t mix(uint64_t sum, uint64_t word)
{
    sum = (sum ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return sum ^ sum >> 32;
}

/* The checksum exposes a record that was overwritten, as by a thread that stalled here for a whole lap. */
static void append(struct ring *ring, const uint64_t *fields, size_t field_count, const char *name, size_t name_bytes)
{
    const size_t words = 2 + field_count + (name_bytes + 7) / 8;
    const uint64_t stamp = __atomic_fetch_add(&ring->header.head, ONE_MARKER + words, __ATOMIC_RELAXED);
    uint64_t position = stamp, sum = mix(0, stamp);
    for (size_t index = 0; index < field_count; index++) {
        __atomic_store_n(&ring->words[++position % RING_WORDS], fields[index], __ATOMIC_RELAXED);
        sum = mix(sum, fields[index]);
    }
    for (size_t offset = 0; offset < name_bytes; offset += 8) {
        uint64_t word = 0;
        if (name_bytes - offset >= 8) {
            memcpy(&word, name + offset, 8);
        } else {
            memcpy(&word, name + offset, name_bytes - offset);
        }
        __atomic_store_n(&ring->words[++position % RING_WORDS], word, __ATOMIC_RELAXED);
        sum = mix(sum, word);
    }
    __atomic_store_n(&ring->words[++position % RING_WORDS], sum, __ATOMIC_RELAXED);
    __atomic_store_n(&ring->words[stamp % RING_WORDS], stamp, __ATOMIC_RELEASE);
}

void UpdateTraceLabel(void)
{
    get_ring();
}

bool hitrace_is_on(uint64_t tag)
{
    return get_ring() != NULL && is_on_at(tag, time_ns(CLOCK_BOOTTIME));
}

bool hitrace_write(uint64_t tag, char phase, const char *name, size_t most_bytes, int64_t value)
{
    struct ring *ring = get_ring();
    const uint64_t now_ns = time_ns(CLOCK_BOOTTIME);
    if (ring == NULL || !is_on_at(tag, now_ns)) {
        return false;
    }
    const int saved_errno = errno;
    const uint64_t cpu = (uint16_t)sched_getcpu();
    if (this_thread.id == 0) {
        prctl(PR_GET_NAME, this_thread.name);
        this_thread.id = (uint32_t)syscall(SYS_gettid);
    }
    errno = saved_errno;
    if (!populate(ring)) {
        __atomic_fetch_add(&ring->header.head, ONE_MARKER, __ATOMIC_RELAXED); /* counted as lost */
        return false;
    }
    const uint64_t bytes = name == NULL ? 0 : strnlen(name, most_bytes < MAX_NAME_BYTES ? most_bytes : MAX_NAME_BYTES);
    const uint64_t fields[] = {
        bytes | (uint64_t)(uint8_t)phase << 16 | cpu << 24,
        this_thread.id, now_ns, tag, (uint64_t)value, this_thread.name[0], this_thread.name[1],
    };
    append(ring, fields, sizeof fields / sizeof *fields, name, (size_t)bytes);
    return true;
}

bool hitrace_write_format(uint64_t tag, char phase, int64_t value, const char *format, ...)
{
    char name[MAX_NAME_BYTES + 1];
    const int saved_errno = errno;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    errno = saved_errno;
    return hitrace_write(tag, phase, length < 0 ? format : name, SIZE_MAX, value);
}
