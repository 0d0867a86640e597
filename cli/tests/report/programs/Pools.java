import java.util.concurrent.*;

/** A JVM with idle pools and a timer. With the argument "contend", its workers fight over a monitor. */
public class Pools {
    static synchronized void inTurn() throws InterruptedException {
        Thread.sleep(50);
    }

    public static void main(String[] arguments) throws Exception {
        ((ThreadPoolExecutor) Executors.newFixedThreadPool(50)).prestartAllCoreThreads();
        Executors.newScheduledThreadPool(4).scheduleAtFixedRate(() -> {}, 0, 100, TimeUnit.MILLISECONDS);
        ExecutorService workers = Executors.newCachedThreadPool();
        for (int count = 0; count < 8 && arguments.length > 0; count++) {
            workers.submit(() -> {
                while (true) inTurn();
            });
        }
        System.out.println(ProcessHandle.current().pid());
    }
}
