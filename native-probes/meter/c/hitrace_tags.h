/* hiTraceMeter's tags. Beside each stands the category that turns it on. */
#ifndef HITRACE_TAGS_H
#define HITRACE_TAGS_H

#include <stdint.h>

#define HITRACE_TAG_NEVER UINT64_C(0)
#define HITRACE_TAG_ALWAYS UINT64_C(1) /* on in every capture of markers */

#define HITRACE_TAG_COMMERCIAL (UINT64_C(1) << 5)                /* commercial */
#define HITRACE_TAG_DRM (UINT64_C(1) << 6)                       /* drm */
#define HITRACE_TAG_SECURITY (UINT64_C(1) << 7)                  /* security */
#define HITRACE_TAG_ANIMATION (UINT64_C(1) << 9)                 /* animation */
#define HITRACE_TAG_PUSH (UINT64_C(1) << 10)                     /* push */
#define HITRACE_TAG_VIRSE (UINT64_C(1) << 11)                    /* virse */
#define HITRACE_TAG_MUSL (UINT64_C(1) << 12)                     /* musl */
#define HITRACE_TAG_FFRT (UINT64_C(1) << 13)                     /* ffrt */
#define HITRACE_TAG_CLOUD (UINT64_C(1) << 14)                    /* cloud */
#define HITRACE_TAG_DEV_AUTH (UINT64_C(1) << 15)                 /* deviceauth */
#define HITRACE_TAG_COMMONLIBRARY (UINT64_C(1) << 16)            /* commonlibrary */
#define HITRACE_TAG_HDCD (UINT64_C(1) << 17)                     /* hdcd */
#define HITRACE_TAG_HDF (UINT64_C(1) << 18)                      /* hdf */
#define HITRACE_TAG_USB (UINT64_C(1) << 19)                      /* usb */
#define HITRACE_TAG_INTERCONNECTION (UINT64_C(1) << 20)          /* interconn */
#define HITRACE_TAG_DLP_CREDENTIAL (UINT64_C(1) << 21)           /* dlpcre */
#define HITRACE_TAG_ACCESS_CONTROL (UINT64_C(1) << 22)           /* accesscontrol */
#define HITRACE_TAG_NET (UINT64_C(1) << 23)                      /* net */
#define HITRACE_TAG_NWEB (UINT64_C(1) << 24)                     /* nweb */
#define HITRACE_TAG_HUKS (UINT64_C(1) << 25)                     /* huks */
#define HITRACE_TAG_USERIAM (UINT64_C(1) << 26)                  /* useriam */
#define HITRACE_TAG_DISTRIBUTED_AUDIO (UINT64_C(1) << 27)        /* daudio */
#define HITRACE_TAG_DLSM (UINT64_C(1) << 28)                     /* dslm */
#define HITRACE_TAG_FILEMANAGEMENT (UINT64_C(1) << 29)           /* filemanagement */
#define HITRACE_TAG_OHOS (UINT64_C(1) << 30)                     /* ohos */
#define HITRACE_TAG_ABILITY_MANAGER (UINT64_C(1) << 31)          /* ability */
#define HITRACE_TAG_ZCAMERA (UINT64_C(1) << 32)                  /* zcamera */
#define HITRACE_TAG_ZMEDIA (UINT64_C(1) << 33)                   /* zmedia */
#define HITRACE_TAG_ZIMAGE (UINT64_C(1) << 34)                   /* zimage */
#define HITRACE_TAG_ZAUDIO (UINT64_C(1) << 35)                   /* zaudio */
#define HITRACE_TAG_DISTRIBUTEDDATA (UINT64_C(1) << 36)          /* distributeddatamgr */
#define HITRACE_TAG_MDFS (UINT64_C(1) << 37)                     /* mdfs */
#define HITRACE_TAG_GRAPHIC_AGP (UINT64_C(1) << 38)              /* graphic */
#define HITRACE_TAG_ACE (UINT64_C(1) << 39)                      /* ace */
#define HITRACE_TAG_NOTIFICATION (UINT64_C(1) << 40)             /* notification */
#define HITRACE_TAG_MISC (UINT64_C(1) << 41)                     /* misc */
#define HITRACE_TAG_MULTIMODALINPUT (UINT64_C(1) << 42)          /* multimodalinput */
#define HITRACE_TAG_SENSORS (UINT64_C(1) << 43)                  /* sensors */
#define HITRACE_TAG_MSDP (UINT64_C(1) << 44)                     /* msdp */
#define HITRACE_TAG_DSOFTBUS (UINT64_C(1) << 45)                 /* dsoftbus */
#define HITRACE_TAG_RPC (UINT64_C(1) << 46)                      /* rpc */
#define HITRACE_TAG_ARK (UINT64_C(1) << 47)                      /* ark */
#define HITRACE_TAG_WINDOW_MANAGER (UINT64_C(1) << 48)           /* window */
#define HITRACE_TAG_ACCOUNT_MANAGER (UINT64_C(1) << 49)          /* account */
#define HITRACE_TAG_DISTRIBUTED_SCREEN (UINT64_C(1) << 50)       /* dscreen */
#define HITRACE_TAG_DISTRIBUTED_CAMERA (UINT64_C(1) << 51)       /* dcamera */
#define HITRACE_TAG_DISTRIBUTED_HARDWARE_FWK (UINT64_C(1) << 52) /* dhfwk */
#define HITRACE_TAG_GLOBAL_RESMGR (UINT64_C(1) << 53)            /* gresource */
#define HITRACE_TAG_DEVICE_MANAGER (UINT64_C(1) << 54)           /* devicemanager */
#define HITRACE_TAG_SAMGR (UINT64_C(1) << 55)                    /* samgr */
#define HITRACE_TAG_POWER (UINT64_C(1) << 56)                    /* power */
#define HITRACE_TAG_DISTRIBUTED_SCHEDULE (UINT64_C(1) << 57)     /* dsched */
#define HITRACE_TAG_DEVICE_PROFILE (UINT64_C(1) << 58)           /* deviceprofile */
#define HITRACE_TAG_DISTRIBUTED_INPUT (UINT64_C(1) << 59)        /* dinput */
#define HITRACE_TAG_BLUETOOTH (UINT64_C(1) << 60)                /* bluetooth */
#define HITRACE_TAG_ACCESSIBILITY_MANAGER (UINT64_C(1) << 61)    /* accessibility */
#define HITRACE_TAG_APP (UINT64_C(1) << 62)                      /* app */

#define HITRACE_TAG_LAST HITRACE_TAG_APP
#define HITRACE_TAG_VALID_MASK (UINT64_MAX >> 1)

#endif
