"""Waits in many ways while the threads of pool.c allocate."""
import ctypes
import os
import threading
import time

pool = ctypes.CDLL("./site-packages/pool.so")


def served():
    pool.start_pool()
    pool.compute(1_100_000)
    pool.compute(1_110_000)
    pool.in_new_thread(1_120_000)
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    pool.compute(1_130_000)
    pool.compute_by_polling(1_140_000, True)
    pool.compute_by_polling(1_150_000, False)


def unrelated():
    pool.submit_and_sleep(1_260_000)
    pool.start_timer(1_200_000)
    time.sleep(0.2)
    pool.await_background()
    pool.start_timer(1_210_000)
    pool.await_background()
    pool.start_timer_and_wait(1_220_000)
    pool.start_spinner(1_230_000)
    pool.outwait_spinner()
    pool.start_behind_lock(1_240_000)
    pool.unlock_and_wait()


def ambiguous():
    rival = threading.Thread(target=pool.be_rival)
    rival.start()
    pool.await_rival()
    pool.compute(1_250_000)
    pool.release_rival()
    rival.join()


served()
unrelated()
ambiguous()
os._exit(0)
