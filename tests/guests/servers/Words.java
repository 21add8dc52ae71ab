import java.nio.file.Files;
import java.nio.file.Path;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** Uses threads, files, the compiler and the garbage collector, and prints what does not vary between runs. */
public class Words {
    public static void main(String[] arguments) throws Exception {
        Path file = Path.of("words");
        Files.write(file, IntStream.range(0, 20_000).parallel().mapToObj(number -> "w" + number * 31 % 7).toList());
        System.gc();
        TreeMap<String, Integer> counts = new TreeMap<>();
        for (String word : Files.readAllLines(file)) counts.merge(word, 1, Integer::sum);
        System.out.println(counts);
    }
}
