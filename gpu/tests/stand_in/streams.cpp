// Streams and events. Each stream is a thread that dawdles, so that whoever does not wait for its
// work sees it undone.

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "driver.h"

// Never deleted, so that a use after its end is noticed.
struct Stream {
    Context *context;
    std::atomic<bool> is_destroyed{false};
    std::atomic<u64> queued{0}, done{0};
    std::deque<std::function<void()>> queue;
    std::mutex mutex;
    std::condition_variable changed;

    explicit Stream(Context *context) : context(context) { std::thread(&Stream::serve, this).detach(); }

    void serve() {
        std::minstd_rand dice;
        for (std::unique_lock lock(mutex);; changed.notify_all()) {
            changed.wait(lock, [&] { return is_destroyed || !queue.empty(); });
            if (queue.empty()) return;
            auto work = std::move(queue.front());
            queue.pop_front();
            lock.unlock();
            if (dice() % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
            work();
            lock.lock();
            done++;
        }
    }

    void await(u64 count) {
        std::unique_lock lock(mutex);
        changed.wait(lock, [&] { return done >= count; });
    }

    // The work needs the core that its watcher spins on.
    Status query(u64 count) { return done >= count ? SUCCESS : (std::this_thread::yield(), NOT_READY); }
};

struct Event {
    Context *context;
    // It has passed once so much of the stream's work is done.
    Stream *stream;
    u64 count;
};

static std::mutex registry;
static std::vector<Stream *> streams;

static Stream *create() {
    std::lock_guard lock(registry);
    return streams.emplace_back(new Stream(current()));
}

static Stream *resolve(Stream *handle) {
    if ((u64)handle <= PER_THREAD) {
        static std::mutex mutex;
        static std::map<std::pair<Context *, std::thread::id>, Stream *> defaults;
        std::lock_guard lock(mutex);
        auto &stream = defaults[{current(), (u64)handle == PER_THREAD ? std::this_thread::get_id() : std::thread::id()}];
        return stream = stream ? stream : create();
    }
    if (handle->is_destroyed) fault("a stream is used after it was destroyed");
    if (handle->context != current()) fault("a stream is used while another context is current");
    return handle;
}

void enqueue(Stream *handle, std::function<void()> work) {
    Stream *stream = resolve(handle);
    std::lock_guard lock(stream->mutex);
    stream->queue.push_back(std::move(work));
    stream->queued++;
    stream->changed.notify_all();
}

void drain(Stream *handle) { resolve(handle)->await(resolve(handle)->queued); }

API cuStreamCreate(Stream **stream, u32 flags) {
    const u32 NON_BLOCKING = 1;
    return flags == NON_BLOCKING ? (*stream = create(), SUCCESS) : INVALID_VALUE;
}

API cuStreamDestroy_v2(Stream *stream) {
    std::lock_guard lock(stream->mutex);
    if (stream->is_destroyed.exchange(true)) fault("a stream is destroyed twice");
    return stream->changed.notify_all(), SUCCESS;
}

API cuStreamQuery(Stream *stream) { return resolve(stream)->query(resolve(stream)->queued); }
API cuStreamSynchronize(Stream *stream) { return drain(stream), SUCCESS; }

API cuLaunchHostFunc(Stream *stream, void (*function)(void *), void *argument) {
    return enqueue(stream, [=] { function(argument); }), SUCCESS;
}

API cuCtxSynchronize() {
    count_costly_call();
    auto all = (std::lock_guard(registry), std::vector(streams));
    for (Stream *stream : all) {
        if (stream->context == current()) stream->await(stream->queued);
    }
    return SUCCESS;
}

API cuEventCreate(Event **event, u32) { return *event = new Event{current(), nullptr, 0}, SUCCESS; }
API cuEventDestroy_v2(Event *event) { return delete event, SUCCESS; }

API cuEventRecord(Event *event, Stream *handle) {
    Stream *stream = resolve(handle);
    if (event->context != stream->context) fault("an event is recorded on another context's stream");
    return *event = {event->context, stream, stream->queued}, SUCCESS;
}

API cuEventQuery(Event *event) { return event->stream ? event->stream->query(event->count) : SUCCESS; }

API cuEventSynchronize(Event *event) {
    if (event->stream) event->stream->await(event->count);
    return SUCCESS;
}

API cuStreamWaitEvent(Stream *stream, Event *event, u32) {
    if (event->stream && event->stream != resolve(stream)) {
        enqueue(stream, [awaited = *event] { awaited.stream->await(awaited.count); });
    }
    return SUCCESS;
}
