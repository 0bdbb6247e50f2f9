// nccltest passes data through NCCL's verbs transport, from host memory and so without a GPU.
//
//	nccltest [-c SERVER_IP] [-r REPEAT_FILE] -p PORT DEVICE...
//
// The server and the client (-c) pair their devices in the order of the arguments, which must name exactly those that
// NCCL finds. Each pair gets a connection in each direction. In a round, each connection carries MESSAGE_COUNT messages,
// whose every word the receiver verifies. With -r, the client creates REPEAT_FILE after the first round, and the last
// round is the first that starts after the file has been removed.
//
// NCCL chooses the GID, the traffic class and its bootstrap interface from the environment, as in a real job.
// hack/lab/nccl.sh compiles this file, and defines LIBRARY_PATH and TRANSPORT_OFFSET.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <link.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
	MESSAGE_COUNT = 4,
	MESSAGE_SIZE = 65536,
	WORD_COUNT = MESSAGE_SIZE / sizeof(uint32_t),
	MAX_DEVICES = 32,
	TIMEOUT_SECONDS = 60,
	POLL_INTERVAL_MICROSECONDS = 5000,
	ROUND_INTERVAL_MICROSECONDS = 500000,

	// These three are values of NCCL's interface.
	HANDLE_SIZE = 128,
	HOST_MEMORY = 1,
	UNDEFINED_TRAFFIC_CLASS = -1,
};

// struct properties names only the first field of a device's properties, and reserves room for the others.
struct properties {
	const char *name;
	char reserved[1024];
};

// struct transport is the start of the function table in version 12 of NCCL's network plugin interface.
// Each function returns 0 on success. None blocks: one that has no result yet leaves its output NULL.
struct transport {
	const char *name;
	int (*init)(void **context, uint64_t communicator_id, int *traffic_class, void *logger, void *profiler);
	int (*count_devices)(int *count);
	int (*get_properties)(int device, struct properties *properties);
	int (*listen)(void *context, int device, void *handle, void **listener);
	int (*connect)(void *context, int device, void *handle, void **connection, void **offload);
	int (*accept)(void *listener, void **connection, void **offload);
	int (*register_memory)(void *connection, void *buffer, size_t size, int memory_type, void **region);
	void *unused_register_dma_buffer, *unused_deregister_memory;
	int (*post_send)(void *connection, void *buffer, size_t size, int tag, void *region, void *profile, void **request);
	int (*post_receive)(void *connection, int count, void **buffers, size_t *sizes, int *tags, void **regions, void **profiles,
			    void **request);
	void *unused_flush;
	int (*test_request)(void *request, int *done, int *sizes);
};

// struct channel is one direction of a link.
struct channel {
	void *connection, *region;
	uint32_t *buffer;
};

// struct link joins a device to the peer's device at the same position in the arguments.
struct link {
	const char *device_name;
	struct channel outgoing, incoming;
};

static const struct transport *transport;
static void *context;

#define CHECK_NCCL(call) \
	do { \
		int result = (call); \
		if (result != 0) \
			errx(1, "%s returned %d", #call, result); \
	} while (0)

static time_t get_monotonic_seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec;
}

// sleep_or_time_out pauses a polling loop that began at start, since rxe needs the CPU to move packets.
static void sleep_or_time_out(time_t start, const char *operation, const char *target)
{
	if (get_monotonic_seconds() - start > TIMEOUT_SECONDS)
		errx(1, "%s %s: timeout after %d s", operation, target, TIMEOUT_SECONDS);
	usleep(POLL_INTERVAL_MICROSECONDS);
}

static void load_transport(void)
{
	struct link_map *map;
	void *library = dlopen(LIBRARY_PATH, RTLD_LAZY);
	if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0)
		errx(1, "loading NCCL: %s", dlerror());
	transport = (const struct transport *)(map->l_addr + TRANSPORT_OFFSET);
	if (strcmp(transport->name, "IB") != 0)
		errx(1, "the transport at offset %#lx is not named IB", (unsigned long)TRANSPORT_OFFSET);
	int traffic_class = UNDEFINED_TRAFFIC_CLASS;
	CHECK_NCCL(transport->init(&context, 0, &traffic_class, NULL, NULL));
}

// find_device returns NCCL's index of the device called name.
static int find_device(const char *name, int device_count)
{
	for (int index = 0; index < device_count; index++) {
		struct properties properties;
		CHECK_NCCL(transport->get_properties(index, &properties));
		if (strcmp(properties.name, name) == 0)
			return index;
	}
	errx(1, "NCCL has no device %s", name);
}

// open_control_socket returns a TCP connection to the peer. server_ip is NULL in the server.
static int open_control_socket(const char *server_ip, int port)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
	int fd = socket(AF_INET, SOCK_STREAM, 0), enabled = 1;
	struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
	// An accepted socket inherits both options.
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) != 0 ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled) != 0)
		err(1, "creating the control socket");
	if (server_ip) {
		if (inet_pton(AF_INET, server_ip, &address.sin_addr) != 1)
			errx(1, "SERVER_IP %s is not an IPv4 address", server_ip);
		if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
			err(1, "connecting to %s:%d", server_ip, port);
		return fd;
	}
	if (bind(fd, (struct sockaddr *)&address, sizeof address) != 0 || listen(fd, 1) != 0)
		err(1, "listening on port %d", port);
	int accepted = accept(fd, NULL, NULL);
	if (accepted < 0)
		err(1, "accepting a client on port %d", port);
	close(fd);
	return accepted;
}

// exchange_bytes sends size bytes of data to the peer, and replaces them with the peer's.
static void exchange_bytes(int control, void *data, ssize_t size)
{
	if (send(control, data, size, MSG_NOSIGNAL) != size)
		err(1, "sending on the control socket");
	ssize_t received = recv(control, data, size, MSG_WAITALL);
	if (received < 0)
		err(1, "receiving on the control socket");
	if (received != size)
		errx(1, "the peer closed the control socket");
}

static void register_buffer(struct channel *channel)
{
	channel->buffer = aligned_alloc(4096, MESSAGE_SIZE);
	if (!channel->buffer)
		err(1, "allocating %d bytes", MESSAGE_SIZE);
	CHECK_NCCL(transport->register_memory(channel->connection, channel->buffer, MESSAGE_SIZE, HOST_MEMORY, &channel->region));
}

// connect_link connects in both directions, also because NCCL logs a GID only at the connecting end.
static void connect_link(struct link *link, int device, int control)
{
	_Alignas(16) char handle[HANDLE_SIZE] = {0};
	void *listener, *offload = NULL;
	CHECK_NCCL(transport->listen(context, device, handle, &listener));
	exchange_bytes(control, handle, sizeof handle);
	for (time_t start = get_monotonic_seconds(); !link->outgoing.connection || !link->incoming.connection;) {
		if (!link->outgoing.connection)
			CHECK_NCCL(transport->connect(context, device, handle, &link->outgoing.connection, &offload));
		if (!link->incoming.connection)
			CHECK_NCCL(transport->accept(listener, &link->incoming.connection, &offload));
		sleep_or_time_out(start, "connecting on", link->device_name);
	}
	register_buffer(&link->outgoing);
	register_buffer(&link->incoming);
}

// compute_word gives a value that differs between the words of a message, between messages and between the directions.
static uint32_t compute_word(uint32_t sequence_number, bool from_client, uint32_t index)
{
	return ((2 * sequence_number + from_client) * WORD_COUNT + index + 1) * 2654435761u;
}

// exchange_message sends one message on link, and receives and verifies the peer's.
static void exchange_message(struct link *link, uint32_t sequence_number, bool is_client)
{
	struct channel *outgoing = &link->outgoing, *incoming = &link->incoming;
	for (uint32_t i = 0; i < WORD_COUNT; i++)
		outgoing->buffer[i] = compute_word(sequence_number, is_client, i);

	void *send_request = NULL, *receive_request = NULL, *buffer = incoming->buffer, *profile = NULL;
	size_t capacity = MESSAGE_SIZE;
	int tag = 0, sent = 0, received = 0, received_size = 0;
	for (time_t start = get_monotonic_seconds(); !sent || !received;) {
		if (!receive_request)
			CHECK_NCCL(transport->post_receive(incoming->connection, 1, &buffer, &capacity, &tag, &incoming->region, &profile,
							   &receive_request));
		if (!send_request)
			CHECK_NCCL(transport->post_send(outgoing->connection, outgoing->buffer, MESSAGE_SIZE, tag, outgoing->region, NULL,
							&send_request));
		if (receive_request && !received)
			CHECK_NCCL(transport->test_request(receive_request, &received, &received_size));
		if (send_request && !sent)
			CHECK_NCCL(transport->test_request(send_request, &sent, NULL));
		sleep_or_time_out(start, "transferring on", link->device_name);
	}

	if (received_size != MESSAGE_SIZE)
		errx(1, "message %u on %s has %d bytes, expected %d", sequence_number, link->device_name, received_size, MESSAGE_SIZE);
	for (uint32_t i = 0; i < WORD_COUNT; i++) {
		uint32_t expected = compute_word(sequence_number, !is_client, i);
		if (incoming->buffer[i] != expected)
			errx(1, "word %u of message %u on %s is %#x, expected %#x", i, sequence_number, link->device_name, incoming->buffer[i],
			     expected);
	}
}

// run_rounds returns the number of rounds. repeat_file is NULL unless this end asks for more than one.
static int run_rounds(struct link *links, int link_count, int control, bool is_client, const char *repeat_file)
{
	uint32_t sequence_number = 0;
	for (int round_count = 1;; round_count++) {
		bool repeat = repeat_file && (round_count == 1 || access(repeat_file, F_OK) == 0);
		for (int i = 0; i < link_count * MESSAGE_COUNT; i++)
			exchange_message(&links[i % link_count], sequence_number++, is_client);
		// This is also a barrier, so that neither end exits while the other waits for an acknowledgement.
		char peer_repeats = repeat;
		exchange_bytes(control, &peer_repeats, 1);
		if (!repeat && !peer_repeats)
			return round_count;
		if (repeat && round_count == 1 && close(creat(repeat_file, 0600)) != 0)
			err(1, "creating %s", repeat_file);
		usleep(ROUND_INTERVAL_MICROSECONDS);
	}
}

int main(int argc, char **argv)
{
	const char *usage = "usage: nccltest [-c SERVER_IP] [-r REPEAT_FILE] -p PORT DEVICE...";
	const char *server_ip = NULL, *repeat_file = NULL;
	int port = 0;
	for (int option; (option = getopt(argc, argv, "c:p:r:")) != -1;) {
		switch (option) {
		case 'c': server_ip = optarg; break;
		case 'p': port = atoi(optarg); break;
		case 'r': repeat_file = optarg; break;
		default: errx(2, "%s", usage);
		}
	}
	int link_count = argc - optind;
	if (port <= 0 || port > UINT16_MAX || link_count < 1 || link_count > MAX_DEVICES)
		errx(2, "%s", usage);
	setlinebuf(stdout);

	int control = open_control_socket(server_ip, port), device_count;
	load_transport();
	CHECK_NCCL(transport->count_devices(&device_count));
	if (device_count != link_count)
		errx(1, "NCCL found %d devices, expected %d", device_count, link_count);

	struct link links[MAX_DEVICES] = {0};
	for (int i = 0; i < link_count; i++) {
		links[i].device_name = argv[optind + i];
		// NCCL's log lines about this device follow.
		printf("nccltest: connecting %s\n", links[i].device_name);
		connect_link(&links[i], find_device(links[i].device_name, device_count), control);
	}
	printf("nccltest: verified %d rounds\n", run_rounds(links, link_count, control, server_ip != NULL, repeat_file));
	return 0;
}
