/* The variables by which a driver tells hutch-init what kind of gVisor it runs in. */
#pragma once

/* Every file that the guest owns seems to be root's, and no other id can own one. */
#define GVISOR_ONE_ID "HUTCH_ONE_ID"
/* An older one cannot save a guest that holds a deleted file, and dies of trying. */
#define GVISOR_SAVES_UNLINKED "HUTCH_SAVES_UNLINKED"
/* Nor one in which an epoll watches a TCP socket. */
#define GVISOR_SAVES_POLLED "HUTCH_SAVES_POLLED"
