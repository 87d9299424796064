/* libfabric ADDRESS: the messages of dat.c's plain workload, on a connected endpoint of libfabric's verbs
 * provider. It is set up for its least cost: one thread for the domain, and no resource management. */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <string.h>

#include "counting.h"

#define OK(call) EXPECT((call) == 0)

static struct fid_domain *domain;
static struct fid_eq *connections;
static struct fid_cq *requests, *receives;
static struct fid_ep *sender, *receiver;
static char memory[2 * SIZE];
static struct fid_mr *region;
static struct fi_context contexts[2][BATCH];

static struct fi_info *find(const char *address, uint64_t flags) {
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->fabric_attr->prov_name = strdup("verbs");
    hints->ep_attr->type = FI_EP_MSG;
    hints->caps = FI_MSG;
    hints->mode = FI_CONTEXT | FI_RX_CQ_DATA;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_DISABLED;
    OK(fi_getinfo(FI_VERSION(1, 17), address, "41000", flags, hints, &info));
    return info;
}

static struct fid_ep *endpoint(struct fi_info *info) {
    struct fid_ep *ep;
    OK(fi_endpoint(domain, info, &ep, NULL));
    OK(fi_ep_bind(ep, &connections->fid, 0));
    OK(fi_ep_bind(ep, &requests->fid, FI_TRANSMIT));
    OK(fi_ep_bind(ep, &receives->fid, FI_RECV));
    OK(fi_enable(ep));
    return ep;
}

static struct fi_info *await(uint32_t expected) {
    union { struct fi_eq_cm_entry entry; char with_private_data[512]; } buffer;
    uint32_t event;
    EXPECT(fi_eq_sread(connections, &event, &buffer, sizeof buffer, 30000, 0) > 0 && event == expected);
    return buffer.entry.info;
}

static void connect_pair(const char *address) {
    struct fi_info *passive = find(address, FI_SOURCE), *active = find(address, 0);
    struct fi_cq_attr cq_attr = {.size = 4 * BATCH, .format = FI_CQ_FORMAT_MSG};
    struct fid_fabric *fabric;
    struct fid_pep *listener;
    OK(fi_fabric(passive->fabric_attr, &fabric, NULL));
    OK(fi_eq_open(fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &connections, NULL));
    OK(fi_domain(fabric, active, &domain, NULL));
    OK(fi_cq_open(domain, &cq_attr, &requests, NULL));
    OK(fi_cq_open(domain, &cq_attr, &receives, NULL));
    OK(fi_mr_reg(domain, memory, sizeof memory, FI_SEND | FI_RECV, 0, 0, 0, &region, NULL));
    OK(fi_passive_ep(fabric, passive, &listener, NULL));
    OK(fi_pep_bind(listener, &connections->fid, 0));
    OK(fi_listen(listener));
    sender = endpoint(active);
    OK(fi_connect(sender, active->dest_addr, NULL, 0));
    receiver = endpoint(await(FI_CONNREQ));
    OK(fi_accept(receiver, NULL, 0));
    await(FI_CONNECTED);
    await(FI_CONNECTED);
}

static void messages(void) {
    struct fi_cq_msg_entry entry;
    void *key = fi_mr_desc(region);
    COUNTED("post_recv", BATCH, fi_recv(receiver, memory + SIZE, SIZE, key, 0, &contexts[0][i]), result == 0);
    COUNTED("post_send", BATCH, fi_send(sender, memory, SIZE, key, 0, &contexts[1][i]), result == 0);
    await_completions(BATCH);
    COUNTED("dequeue_busy", BATCH, fi_cq_read(receives, &entry, 1), result == 1 && entry.op_context == &contexts[0][i]);
    COUNTED("dequeue_busy", BATCH, fi_cq_read(requests, &entry, 1), result == 1 && entry.op_context == &contexts[1][i]);
}

int main(int argc, char **argv) {
    EXPECT(argc == 2);
    connect_pair(argv[1]);
    messages();
    workload = "plain";
    messages();
    _exit(0);
}
