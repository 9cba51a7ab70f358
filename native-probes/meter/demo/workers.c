/* The threads that get in the UI thread's way: one that holds a lock, and some that want its CPU. */
#include "demo.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>

enum { HOG_COUNT = 6, POLL_NS = 500000 };

static pthread_t loader, decoder, hogs[HOG_COUNT];
static sem_t load_wanted, decode_wanted, cache_is_locked, hog_wanted[HOG_COUNT];
static pthread_mutex_t image_cache = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_stopping, ui_wants_cache;
static atomic_int images_wanted;
static _Atomic uint64_t decode_ns, hog_until_ns;

static void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) {
    }
}

void load_image(int id)
{
    mark(HITRACE_TAG_APP, 'S', "LoadImage", id);
    images_wanted = id + 1;
    sem_post(&load_wanted);
}

static void *run_loader(void *unused)
{
    for (int id = 0; wait_for(&load_wanted), id < images_wanted; id++) {
        sleep_until(clock_ns(CLOCK_BOOTTIME) + 25000000);
        mark(HITRACE_TAG_APP, 'F', "LoadImage", id);
    }
    return unused;
}

NAMED static void decode_large_image(uint64_t cpu_ns)
{
    SLICE(HITRACE_TAG_APP, "DecodeImage");
    burn(cpu_ns);
}

static void *run_decoder(void *unused)
{
    while (wait_for(&decode_wanted), !is_stopping) {
        pthread_mutex_lock(&image_cache);
        sem_post(&cache_is_locked);
        /* Polled, since a thread woken by the UI thread might take its CPU before it has blocked. */
        while (!atomic_exchange(&ui_wants_cache, false)) {
            sleep_until(clock_ns(CLOCK_BOOTTIME) + POLL_NS);
        }
        decode_large_image(decode_ns);
        pthread_mutex_unlock(&image_cache);
    }
    return unused;
}

void have_image_cache_locked(uint64_t hold_ns)
{
    decode_ns = hold_ns;
    sem_post(&decode_wanted);
    wait_for(&cache_is_locked);
}

NAMED void wait_for_image_cache(void)
{
    ui_wants_cache = true;
    pthread_mutex_lock(&image_cache);
    pthread_mutex_unlock(&image_cache);
}

NAMED static void *index_files_in_background(void *wanted)
{
    while (wait_for(wanted), !is_stopping) {
        while (clock_ns(CLOCK_BOOTTIME) < hog_until_ns) {
            burn(0);
        }
    }
    return NULL;
}

/* Stays runnable for the whole delay, on one CPU that the hogs keep busy. */
NAMED void yield_to_background_work(uint64_t delay_ns)
{
    cpu_set_t allowed, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_getaffinity(0, sizeof allowed, &allowed);
    sched_setaffinity(0, sizeof one, &one);
    hog_until_ns = clock_ns(CLOCK_BOOTTIME) + delay_ns;
    for (int hog = 0; hog < HOG_COUNT; hog++) {
        pthread_setaffinity_np(hogs[hog], sizeof one, &one);
        sem_post(&hog_wanted[hog]);
    }
    while (clock_ns(CLOCK_BOOTTIME) < hog_until_ns) {
        sched_yield();
    }
    sched_setaffinity(0, sizeof allowed, &allowed);
}

static void start(pthread_t *thread, const char *name, void *(*run)(void *), sem_t *wanted)
{
    sem_init(wanted, 0, 0);
    if ((errno = pthread_create(thread, NULL, run, wanted)) != 0) {
        fail("start a thread");
    }
    pthread_setname_np(*thread, name);
}

static void stop(pthread_t thread, sem_t *wanted)
{
    sem_post(wanted);
    pthread_join(thread, NULL);
}

void start_workers(void)
{
    sem_init(&cache_is_locked, 0, 0);
    start(&loader, "ImageLoader", run_loader, &load_wanted);
    start(&decoder, "ImageDecoder", run_decoder, &decode_wanted);
    for (int hog = 0; hog < HOG_COUNT; hog++) {
        start(&hogs[hog], "FileIndexer", index_files_in_background, &hog_wanted[hog]);
    }
}

void stop_workers(void)
{
    is_stopping = true;
    stop(loader, &load_wanted);
    stop(decoder, &decode_wanted);
    for (int hog = 0; hog < HOG_COUNT; hog++) {
        stop(hogs[hog], &hog_wanted[hog]);
    }
}
