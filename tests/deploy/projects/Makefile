CFLAGS += -std=c99 -Wall -Wextra -Wpedantic -Werror $(shell pkg-config --cflags peermap)
LDLIBS += $(shell pkg-config --libs peermap)

ping: ping.c
