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
    // The legacy stream waits for the earlier work of the blocking ones of its context, and they for its.
    enum Kind { LEGACY, BLOCKING, NON_BLOCKING } kind;
    std::atomic<bool> is_destroyed{false};
    std::atomic<u64> queued{0}, done{0};
    std::deque<std::function<void()>> queue;
    std::mutex mutex;
    std::condition_variable changed;

    Stream(Context *context, Kind kind) : context(context), kind(kind) { std::thread(&Stream::serve, this).detach(); }

    void serve() {
        std::minstd_rand dice;
        for (std::unique_lock lock(mutex);; changed.notify_all()) {
            changed.wait(lock, [&] { return is_destroyed || !queue.empty(); });
            if (queue.empty()) return;
            auto work = std::move(queue.front());
            queue.pop_front();
            lock.unlock();
            if (dice() % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
            if (!context->error) work();
            lock.lock();
            done++;
        }
    }

    Status await(u64 count) {
        std::unique_lock lock(mutex);
        changed.wait(lock, [&] { return done >= count; });
        return context->error;
    }

    // The work needs the core that its watcher spins on.
    Status query(u64 count) { return done >= count ? context->error.load() : (std::this_thread::yield(), NOT_READY); }
};

struct Event {
    Context *context;
    // It has passed once so much of the stream's work is done.
    Stream *stream;
    u64 count;
};

static std::mutex registry;
static std::vector<Stream *> streams;

static Stream *create(Stream::Kind kind) {
    std::lock_guard lock(registry);
    return streams.emplace_back(new Stream(current(), kind));
}

static Stream *resolve(Stream *handle) {
    if ((u64)handle <= PER_THREAD) {
        static std::mutex mutex;
        static std::map<std::pair<Context *, std::thread::id>, Stream *> defaults;
        std::lock_guard lock(mutex);
        auto &stream = defaults[{current(), (u64)handle == PER_THREAD ? std::this_thread::get_id() : std::thread::id()}];
        return stream = stream ? stream : create((u64)handle == PER_THREAD ? Stream::BLOCKING : Stream::LEGACY);
    }
    if (handle->is_destroyed) fault("a stream is used after it was destroyed");
    if (handle->context != current()) fault("a stream is used while another context is current");
    return handle;
}

// Events that stand for the work which `stream` has to wait for without being told.
static std::vector<Event> implicit_waits(Stream *stream) {
    std::lock_guard lock(registry);
    std::vector<Event> events;
    for (Stream *other : streams) {
        bool are_tied = stream->kind != other->kind && std::max(stream->kind, other->kind) == Stream::BLOCKING;
        if (are_tied && other->context == stream->context && other->done < other->queued) {
            events.push_back({other->context, other, other->queued});
        }
    }
    return events;
}

Status enqueue(Stream *handle, std::function<void()> work) {
    Stream *stream = resolve(handle);
    auto waits = implicit_waits(stream);
    std::lock_guard lock(stream->mutex);
    stream->queue.push_back([waits, work = std::move(work)] {
        for (auto &event : waits) event.stream->await(event.count);
        work();
    });
    stream->queued++;
    stream->changed.notify_all();
    return stream->context->error;
}

Status drain(Stream *handle) { return resolve(handle)->await(resolve(handle)->queued); }

API cuStreamCreate(Stream **stream, u32 flags) {
    return flags <= 1 ? (*stream = create(flags ? Stream::NON_BLOCKING : Stream::BLOCKING), SUCCESS) : INVALID_VALUE;
}

API cuStreamDestroy_v2(Stream *stream) {
    std::lock_guard lock(stream->mutex);
    if (stream->is_destroyed.exchange(true)) fault("a stream is destroyed twice");
    return stream->changed.notify_all(), SUCCESS;
}

API cuStreamQuery(Stream *stream) { return resolve(stream)->query(resolve(stream)->queued); }
API cuStreamSynchronize(Stream *stream) { return drain(stream); }

API cuLaunchHostFunc(Stream *stream, void (*function)(void *), void *argument) {
    return enqueue(stream, [=] { function(argument); });
}

API cuStreamWaitValue32_v2(Stream *stream, u64 address, u32 value, u32 flags) {
    auto region = region_of(address);
    if (flags || !region || region->kind != Region::PINNED || address % 4) return INVALID_VALUE;
    return enqueue(stream, [=] {
        while (int32_t(__atomic_load_n((u32 *)address, __ATOMIC_ACQUIRE) - value) < 0) {
            if (region->is_freed) fault("memory was freed while a stream waited on it");
            std::this_thread::sleep_for(std::chrono::microseconds(100));
        }
    });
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
    if (!implicit_waits(stream).empty()) enqueue(handle, [] {});
    return *event = {event->context, stream, stream->queued}, stream->context->error;
}

API cuEventQuery(Event *event) { return event->stream ? event->stream->query(event->count) : SUCCESS; }

API cuEventSynchronize(Event *event) { return event->stream ? event->stream->await(event->count) : SUCCESS; }

API cuStreamWaitEvent(Stream *stream, Event *event, u32) {
    if (event->stream && event->stream != resolve(stream)) {
        enqueue(stream, [awaited = *event] { awaited.stream->await(awaited.count); });
    }
    return SUCCESS;
}
